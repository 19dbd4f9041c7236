//! Addresses, Hadoop's site files and the sink's own keys.

use std::fs;

#[cfg(all(feature = "hdfs", feature = "s3"))]
use super::super::access::{Access, Origin, Place};
use super::super::site::Site;
use super::*;

fn site_of(files: &[(&str, &[u8])]) -> Result<Site, String> {
    let dir = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    let property = |name: &str| (name == "user.name").then(|| "flume".into());
    Site::read(&["a", "b"].map(|it| dir.path().join(it)), &property)
}

fn xml(properties: &[(&str, &str)], more: &str) -> String {
    let property = |(name, value): &(_, _)| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    let namespace = r#"xmlns:xi="http://www.w3.org/2001/XInclude""#;
    let properties = String::from_iter(properties.iter().map(property));
    format!("<configuration {namespace}>{properties}{more}</configuration>")
}

fn problems_of(settings: &str) -> String {
    Section::parse_with_warnings(settings, KEYS, configure).1.to_string()
}

#[test]
#[cfg(all(feature = "hdfs", feature = "s3"))]
fn addresses_resolve_as_in_hadoop() {
    let mut access = Access::of(Origin::at(Place::Local)).unwrap();
    access.site = Site::from_iter([("fs.defaultFS", "hdfs://ha"), ("dfs.ha.namenodes.ha", "a,b")]);
    let cluster = |url: &str| Place::Cluster(url.into());
    for (address, place, path) in [
        ("/logs/%H:%M", cluster("hdfs://ha"), "/logs/%H:%M"),
        ("logs", cluster("hdfs://ha"), "logs"),
        ("hdfs:///logs", cluster("hdfs://ha"), "/logs"),
        ("hdfs:/logs", cluster("hdfs://ha"), "/logs"),
        ("hdfs://ha:8020/logs", cluster("hdfs://ha"), "/logs"),
        ("HDFS://nn/logs", cluster("hdfs://nn:8020"), "/logs"),
        ("hdfs://[::1]:9000", cluster("hdfs://[::1]:9000"), "/"),
        ("viewfs://table/logs", cluster("viewfs://table"), "/logs"),
        ("file:///logs", Place::Local, "/logs"),
        ("file:logs", Place::Local, "logs"),
        ("s3n://ID:se%2Fcret@bucket/%Y", Place::Bucket("bucket".into()), "/%Y"),
    ] {
        assert_eq!((access.turn_to(address), &access.origin.place), (Ok(path), &place));
    }
    assert_eq!(access.keys, Some(("ID".into(), "se/cret".into())));
}

#[test]
fn a_bad_setting_is_named_and_a_secret_is_not() {
    for (settings, expected) in [
        ("hdfs.path = http://nn/logs", "`http` is not `hdfs`"),
        ("hdfs.path = hdfs://%{host}/logs", "escapes can't be used"),
        ("hdfs.path = hdfs:///logs", "names no host"),
        ("hdfs.path = hdfs://nn:port/logs", "port is not a number"),
        ("hdfs.path = file://logs/x", "has no host"),
        ("hdfs.path = s3n://ID:hush/hush@bucket/x", "`%2F`"),
        ("hdfs.path = file:/x/%[cpu]", "`%[cpu]`"),
        ("hdfs.path = file:/x\nhdfs.kerberosPrincipal = p", "kerberosKeytab"),
        ("hdfs.path = file:/x\nhdfs.fileType = DataStream\nhdfs.codeC = gzip", "CompressedStream"),
        ("hdfs.path = file:/x\nhdfs.codeC = rar", "gzip"),
        ("hdfs.path = file:/x\nhdfs.codeC = gzip", "`hdfs.codeC` needs `hdfs.fileType`"),
        ("hdfs.path = file:/x\nserializer = avro_event", "`serializer` needs `hdfs.fileType"),
        ("hdfs.path = file:/x", "after 10 events, which makes many small"),
        ("hdfs.path = file:/x\nhdfs.rollCount = 0", "after 1024 bytes"),
        ("hdfs.path = /x", "this is a local path"),
        ("hdfs.path = /x\nhdfs.proxyUser = u", "the settings are for HDFS"),
        ("hdfs.path = hdfs//nn/logs", "lacks part of its `scheme://`"),
        ("hdfs.path = 10.0.0.1:8020/logs", "lacks part of its `scheme://`"),
        ("hdfs.path = file:/x\nhdfs.fileMode = rw-r--r--", "in octal"),
        ("hdfs.path = file:/x\nhdfs.fileMode = 0440", "read and write"),
        #[cfg(feature = "hdfs")]
        ("hdfs.path = hdfs://nn/x\nhdfs.fileMode = 0600", "for local paths"),
        #[cfg(feature = "hdfs")]
        ("hdfs.path = hdfs://nn/%H:%M", "allows no `:`"),
    ] {
        let problems = problems_of(settings);
        assert!(problems.contains(expected) && !problems.contains("hush"), "{problems}");
    }
    assert_eq!(problems_of("hdfs.path = file:/x\nhdfs.rollCount = 0\nhdfs.rollSize = 0"), "");
}

#[test]
fn site_files_have_includes_variables_and_final_values() {
    let fixed = "<property><name>fixed</name><value>1</value><final>true</final></property>";
    let includes = r#"<xi:include href="more/x.xml"/>
        <xi:include href="absent.xml"><xi:fallback><property name="fb" value="2"/></xi:fallback></xi:include>"#;
    let core = xml(&[("fs.default.name", "\n  hdfs://${host}:1 ")], &[fixed, includes].concat());
    let hdfs = xml(
        &[
            ("fixed", "no"),
            ("home", "/${user.name}/${env.FLUMERS_NOT_SET:-d}/${unset}"),
            ("loop", "${loop}"),
            ("dfs.blocksize", "2m"),
            ("fs.permissions.umask-mode", "027"),
        ],
        "",
    );
    let site = site_of(&[
        ("a/core-site.xml", core.as_bytes()),
        ("a/more/x.xml", xml(&[("host", "n<!-- c -->n")], "").as_bytes()),
        ("b/core-site.xml", xml(&[("shadowed", "yes")], "").as_bytes()),
        ("b/hdfs-site.xml", hdfs.as_bytes()),
    ])
    .unwrap();
    assert_eq!(site.default_file_system(), Some("hdfs://nn:1"));
    let found = ["fixed", "fb", "home", "loop", "shadowed"].map(|key| site.get(key).unwrap_or("-"));
    assert_eq!(found, ["1", "2", "/flume/d/${unset}", "${loop}", "-"]);
    let layout = site.file_layout().unwrap();
    assert_eq!((layout.block_size, layout.umask, layout.replication), (Some(2 << 20), 0o27, None));
}

#[test]
fn site_files_are_read_as_people_save_them() {
    let text = format!("<?xml version=\"1.0\"?>\r\n{}\r\n", xml(&[("k", "v")], "<!-- # -->"));
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes);
    for bytes in [
        format!("\u{feff}{text}").into_bytes(),
        [0xFF, 0xFE].into_iter().chain(utf16).collect(),
        text.bytes().map(|byte| if byte == b'#' { 0xD6 } else { byte }).collect(),
    ] {
        assert_eq!(site_of(&[("a/core-site.xml", &bytes)]).unwrap().get("k"), Some("v"));
    }
}

#[test]
fn a_bad_site_file_is_named() {
    let including = |href| xml(&[], &format!("<xi:include href={href:?}/>"));
    for (text, expected) in [
        ("<configuration>\n<property></configuration>".into(), "2:11"),
        (including("absent.xml"), "absent.xml"),
        (including("core-site.xml"), "more than 64 includes"),
    ] {
        let error = site_of(&[("a/core-site.xml", text.as_bytes())]).err().unwrap();
        assert!(error.contains("core-site.xml") && error.contains(expected), "{error}");
    }
}

#[test]
fn a_umask_may_be_in_words() {
    for (text, expected) in [
        ("0077", Some(0o077)),
        ("u=rwx,g=rx,o=", Some(0o027)),
        ("a+r, u=rw", Some(0o133)),
        ("u=rwx,g-w", Some(0o077)),
        ("u=rwt", None),
        ("18", None),
    ] {
        let umask = Site::from_iter([("fs.permissions.umask-mode", text)]).umask();
        assert_eq!(umask.ok().flatten(), expected, "{text}");
    }
}

#[test]
#[cfg(all(feature = "hdfs", feature = "s3"))]
fn a_security_setting_outside_the_site_files_is_refused() {
    const S3: &str = "s3a://id:hush@logs/x";
    const HDFS: &str = "hdfs://nn/x";
    let dir = tempfile::tempdir().unwrap();
    let site = [("fs.s3a.acl.default", "Private"), ("fs.s3a.endpoint", "${fs.s3a.my.endpoint}")];
    fs::write(dir.path().join("core-site.xml"), xml(&site, "")).unwrap();
    for (path, setting, is_accepted) in [
        (S3, "hdfs.fs.s3a.encryption.key=hush", false),
        (S3, "fs.s3a.server-side-encryption-algorithm=AES256", false),
        (S3, "hdfs.s3a.endpoint=minio", false),
        (S3, "hdfs.awsSecretAccessKey=hush", false),
        (S3, "-Dfs.s3a.aws.credentials.provider=a.B", false),
        (S3, "-Dhadoop.security.credential.provider.path=jceks://file/a", false),
        (HDFS, "hadoop.rpc.protection=privacy", false),
        (HDFS, "hdfs.kerberosPrinciple=me", false),
        (HDFS, "hdfs.proxyuser=me", false),
        (HDFS, "-Dfs.permissions.umask-mode=077", false),
        (HDFS, "-Dhadoop.security.authentication=kerberos", false),
        (S3, "hdfs.fs.s3a.acl.default=Private", true),
        (S3, "-Dfs.s3a.my.endpoint=minio", true),
        (S3, "-Dfs.s3a.fast.upload=true", true),
        (HDFS, "-Dfs.s3a.secret.key=hush", true),
        (HDFS, "-Dhadoop.security.logger=INFO,NullAppender", true),
        (HDFS, "hdfs.dfs.replication=2", true),
    ] {
        let mut variables = crate::config::Variables::default();
        let conf_dir = dir.path().display().to_string();
        variables.system.insert(crate::config::CONF_DIR_PROPERTY.into(), conf_dir);
        let flag = setting.strip_prefix("-D").and_then(|it| it.split_once('='));
        variables.system.extend(flag.map(|(name, value)| (name.into(), value.into())));
        let text = format!("hdfs.path = {path}\n{}", if flag.is_some() { "" } else { setting });
        let (config, problems) = Section::parse_with_variables(&text, variables, KEYS, configure);
        let (problems, name) = (problems.to_string(), setting.split('=').next().unwrap());
        assert_eq!(config.is_some(), is_accepted, "{setting}: {problems}");
        assert!(
            (is_accepted || problems.contains(name)) && !problems.contains("hush"),
            "{problems}"
        );
    }
}

#[test]
fn hadoops_umask_closes_local_files_too() {
    use crate::engine::disk::Access::{Exactly, Group};
    let dir = tempfile::tempdir().unwrap();
    for (umask, more, expected) in [
        ("022", "", Group),
        ("u=rwx,g=,o=", "", Exactly(0o600)),
        ("077", "hdfs.fileMode = 0644", Exactly(0o644)),
    ] {
        let site = xml(&[("fs.permissions.umask-mode", umask)], "");
        fs::write(dir.path().join("core-site.xml"), site).unwrap();
        let mut variables = crate::config::Variables::default();
        variables.environment.insert("HADOOP_CONF_DIR".into(), dir.path().display().to_string());
        let text = format!("hdfs.path = file:/x\n{more}");
        let config = Section::parse_with_variables(&text, variables, KEYS, configure).0.unwrap();
        assert_eq!(config.access.file_mode.access(), expected);
    }
}
