//! Keys that guard some sources. One that lacks the guard refuses them, rather than run open.

use crate::config::{Invalid, Refused, Section, keys};

keys! {
    as TLS_KEYS;
    /// Only `false` is supported. The `syslogtcp` source has TLS.
    SSL: bool = "ssl", default("false"), strict();
    /// This source has no TLS. The `syslogtcp` source has.
    KEYSTORE: Refused = "keystore";
}

keys! {
    as FILTER_KEYS;
    /// Only `false` is supported. Only the `avro` source filters its peers.
    IP_FILTER: bool = "ipFilter", default("false"), strict();
    /// Only the `avro` source filters its peers. Use a firewall, or mutual TLS.
    IP_FILTER_RULES: Refused = "ipFilterRules";
}

pub(super) fn refuse_tls(section: &Section) -> Result<(), Invalid> {
    section.declare(TLS_KEYS);
    match section.get(SSL)? {
        true => Err(section.error(SSL, "this source has no TLS, and would listen without it")),
        false => Ok(()),
    }
}

pub(super) fn refuse_ip_filter(section: &Section) -> Result<(), Invalid> {
    section.declare(FILTER_KEYS);
    match section.get(IP_FILTER)? {
        true => Err(section.error(IP_FILTER, "this source has no filter, and would admit anyone")),
        false => Ok(()),
    }
}

#[test]
fn a_guard_that_would_not_work_is_refused() {
    use super::{avro, http, netcat, netcat_udp, syslog, thrift};

    macro_rules! problems {
        ($($module:ident)::+, $settings:expr) => {{
            let text = format!("bind = ::1\nhost = ::1\nport = 1\n{}", $settings);
            let parsed = Section::parse(&text, $($module)::+::KEYS, $($module)::+::configure);
            parsed.err().map(|problems| problems.to_string()).unwrap_or_default()
        }};
    }
    for (problems, expected) in [
        (problems!(netcat, "ssl = true"), "has no TLS"),
        (problems!(netcat_udp, "keystore = k"), "has no TLS"),
        (problems!(syslog::udp, "ssl = true"), "has no TLS"),
        (problems!(syslog::tcp, "ipFilter = true"), "would admit anyone"),
        (problems!(http, "ipFilterRules = deny:ip:*"), "Only the `avro` source"),
        (problems!(thrift, "agent-keytab = k"), "Kerberos is not supported"),
        (problems!(avro, "ipFilter = maybe\nipFilterRules = deny:ip:*"), "`true` or `false`"),
        (problems!(avro, "keystore = k"), "`ssl = true`"),
    ] {
        assert!(problems.contains(expected), "{expected}: {problems}");
    }
    assert_eq!(problems!(netcat, "ssl = false\nipFilter = false"), "");
}
