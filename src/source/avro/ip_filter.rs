//! Flume's `ipFilterRules`.

use std::cell::LazyCell;
use std::net::IpAddr;

use regex::Regex;

use crate::config::{CommaList, Kind, Value};

#[derive(Clone, Debug)]
pub(super) struct Rules(Vec<Rule>);

#[derive(Clone, Debug)]
struct Rule {
    allows: bool,
    subject: Subject,
}

#[derive(Clone, Debug)]
enum Subject {
    Address(Regex),
    Name(Regex),
    ThisMachine,
}

impl Value for Rules {
    type Output = Rules;
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Rules, String> {
        let rules = CommaList::<Rule>::parse(text)?;
        if rules.is_empty() { Err("expected at least one rule".into()) } else { Ok(Rules(rules)) }
    }
}

impl Value for Rule {
    type Output = Rule;
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Rule, String> {
        let text = text.to_ascii_lowercase();
        let parts: Vec<_> = text.splitn(3, ':').map(str::trim).collect();
        let [verdict @ ("allow" | "deny"), kind @ ("ip" | "name"), pattern] = parts[..] else {
            return Err("expected rules such as `allow:ip:10.*` or `deny:name:*.test`".into());
        };
        // A network or a comment would match nobody, and so let everybody in.
        if pattern.is_empty() || pattern.contains(['/', '#', ' ']) {
            return Err("a rule's pattern is one address or name, with `*` and `?`".into());
        }
        let wildcards = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
        let regex = Regex::new(&format!("(?i)^{wildcards}$")).map_err(|it| it.to_string())?;
        let subject = match (kind, pattern) {
            ("ip", _) => Subject::Address(regex),
            (_, "localhost") => Subject::ThisMachine,
            _ => Subject::Name(regex),
        };
        Ok(Rule { allows: verdict == "allow", subject })
    }
}

impl Rules {
    /// Whether `peer` may connect to `local`. `name_of` is asked only if a rule needs it.
    pub fn allow(
        &self,
        peer: IpAddr,
        local: IpAddr,
        name_of: impl FnOnce(IpAddr) -> Option<String>,
    ) -> bool {
        let peer = peer.to_canonical();
        let name = LazyCell::new(|| name_of(peer).unwrap_or_else(|| peer.to_string()));
        let matches = |rule: &&Rule| match &rule.subject {
            Subject::Address(pattern) => spellings(peer).iter().any(|it| pattern.is_match(it)),
            Subject::Name(pattern) => pattern.is_match(&name),
            Subject::ThisMachine => peer.is_loopback() || peer == local.to_canonical(),
        };
        // Rules that only allow would otherwise keep nobody out.
        let otherwise = self.0.iter().any(|rule| !rule.allows);
        self.0.iter().find(matches).map_or(otherwise, |rule| rule.allows)
    }
}

/// An address as people write it, and as Java does, which leaves no zeros out.
fn spellings(address: IpAddr) -> Vec<String> {
    let mut spellings = vec![address.to_string()];
    if let IpAddr::V6(address) = address {
        spellings.push(address.segments().map(|segment| format!("{segment:x}")).join(":"));
    }
    spellings
}

/// The address's name, if that leads back to it. Whoever owns an address can call it anything.
pub(super) fn confirmed_name(address: IpAddr) -> Option<String> {
    let name = dns_lookup::lookup_addr(&address).ok()?;
    dns_lookup::lookup_host(&name).ok()?.into_iter().any(|it| it == address).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(rules: &str, peer: &str) -> bool {
        let name = |peer: IpAddr| (peer.to_string() == "10.0.0.7").then(|| "Web-7.test".into());
        Rules::parse(rules).unwrap().allow(peer.parse().unwrap(), [10, 0, 0, 1].into(), name)
    }

    #[test]
    fn the_first_match_decides_and_no_match_allows_if_a_rule_denies() {
        for (rules, allowed, denied) in [
            ("allow:ip:10.0.0.?, deny:ip:*", "10.0.0.7", "10.0.0.17"),
            ("deny:ip:10.0.*,allow:ip:10.0.0.7", "1.10.0.7", "::ffff:10.0.0.7"),
            ("allow:ip:10.0.0.7,allow:name:localhost", "10.0.0.7", "10.0.0.8"),
            ("deny:ip:1.2.*", "112.0.0.1", "1.2.0.1"),
            ("allow:name:web-*.test,deny:name:*", "10.0.0.7", "10.0.0.8"),
            ("allow:name:localhost,deny:ip:*", "127.0.0.1", "10.0.0.7"),
            ("allow:name:localhost,deny:ip:*", "10.0.0.1", "10.0.0.7"),
            ("deny:ip:fd00:0:0:0:0:0:0:1", "fd00::2", "fd00::1"),
            ("DENY:IP:FD00::1", "fd00::2", "fd00::1"),
        ] {
            assert!(allows(rules, allowed) && !allows(rules, denied), "{rules}");
        }
    }

    #[test]
    fn a_rule_that_could_never_match_is_refused() {
        for rules in
            [",", "deny", "deny:ip:", "block:ip:*", "deny:ip:10.0.0.0/8", "deny:ip:* # all"]
        {
            assert!(Rules::parse(rules).is_err(), "{rules}");
        }
    }
}
