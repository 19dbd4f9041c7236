//! Hadoop's security settings in places other than its site files, where they would have no effect.

use std::collections::BTreeSet;

use super::access::{Access, Place};
use crate::config::{Invalid, Problem, Section, sounds_like_security};

const OF_S3: &[&str] = &["fs.s3a.", "fs.s3n.", "fs.s3."];
/// The starts of those that guard a client of HDFS.
const OF_HDFS: &[&str] = &[
    "dfs.data.transfer.",
    "dfs.encrypt",
    "dfs.namenode.kerberos.principal",
    "dfs.umask",
    "fs.permissions.",
    "hadoop.rpc.",
    "hadoop.security.authentication",
    "hadoop.security.kerberos.",
    "hadoop.security.key.provider.",
    "hadoop.security.saslproperties.",
    "hadoop.socks.",
    "hadoop.token",
    "ipc.client.fallback-to-simple-auth",
];
/// These say where data goes, or as whom.
const MORE_WORDS: &[&str] = &["endpoint", "proxy", "permission"];
const HELP: &str = "Hadoop's settings count only in `core-site.xml` and `hdfs-site.xml`, in the \
                    `-c` folder or `HADOOP_CONF_DIR`";

/// `referenced` has the system properties that the site files refer to.
pub(super) fn check_flags(
    section: &Section,
    access: &Access,
    referenced: &BTreeSet<String>,
) -> Result<(), String> {
    let starts_with = |name: &str, starts: &[&str]| starts.iter().any(|it| name.starts_with(it));
    let applies = |name: &str| match access.origin.place {
        Place::Local => false,
        Place::Cluster(_) => starts_with(name, OF_HDFS),
        Place::Bucket(_) => {
            starts_with(name, OF_S3) && guards(name) || name.starts_with("hadoop.security.cred")
        }
    };
    let mut flags = section.system_properties().filter(|(name, _)| !referenced.contains(*name));
    match flags.find(|(name, value)| applies(name) && !is_in_force(access, name, value)) {
        Some((name, _)) => Err(format!("-D{name} would have no effect. {HELP}")),
        None => Ok(()),
    }
}

/// Refuses the sink's unknown keys that seem to guard data, such as `hdfs.fs.s3a.access.key`.
pub(super) fn check_keys(section: &Section, access: &Access) -> Result<(), Invalid> {
    let mut outcome = Ok(());
    for (name, value) in
        section.strays().into_iter().filter(|_| access.origin.place != Place::Local)
    {
        let mut ends = name.match_indices('.').map(|(at, _)| &name[at + 1..]).chain([name]);
        if guards(name) && !ends.any(|end| is_in_force(access, end, value)) {
            let problem = Problem::error(format_args!(
                "`{name}` looks like a security setting, and would have no effect here"
            ));
            let own = ["hdfs.kerberosPrincipal", "hdfs.kerberosKeytab", "hdfs.proxyUser"];
            outcome = Err(section.refuse_stray(name, problem.help(HELP).suggest(name, own)));
        }
    }
    outcome
}

fn guards(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_of_failover = lower.contains("failover.proxy");
    sounds_like_security(name)
        || OF_HDFS.iter().any(|it| name.contains(it))
        || MORE_WORDS.iter().any(|it| lower.contains(it)) && !is_of_failover
}

fn is_in_force(access: &Access, name: &str, value: &str) -> bool {
    let has_login = access.origin.login.is_some() && name == "hadoop.security.authentication";
    let found = if has_login { Some("kerberos") } else { access.site.get(name) };
    found == Some(value)
}
