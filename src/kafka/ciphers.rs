//! Java's choice of TLS versions and cipher suites, as the cipher list that is all librdkafka has.
//!
//! OpenSSL applies the list up to TLS 1.2, and always offers the three suites of TLS 1.3.

const VERSIONS: [&str; 6] = ["SSLv2Hello", "SSLv3", "TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
const OF_TLS_1_3: [&str; 3] =
    ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"];
/// A list can't be empty, but a client without a pre-shared key offers nothing of this one.
const NOTHING: &str = "PSK";
/// Takes away the suites that versions before 1.2 can use.
const NO_OLDER: &str = ":!SSLv3:!TLSv1";

/// The oldest version of TLS that may be used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Floor {
    Any,
    Tls12,
    Tls13,
}

/// Reads `ssl.enabled.protocols`.
pub(super) fn floor(protocols: &str) -> Result<Floor, String> {
    let rank = |name| VERSIONS.iter().position(|it| it.eq_ignore_ascii_case(name));
    let ranks: Option<Vec<_>> = items(protocols).map(rank).collect();
    match ranks.and_then(|ranks| ranks.into_iter().min()).map(|oldest| VERSIONS[oldest]) {
        Some("TLSv1.3") => Ok(Floor::Tls13),
        Some("TLSv1.2") => Ok(Floor::Tls12),
        Some(_) => Ok(Floor::Any),
        None => Err("expected versions such as `TLSv1.2,TLSv1.3`".into()),
    }
}

/// Reads `ssl.cipher.suites`, and gives OpenSSL's names of those before TLS 1.3.
pub(super) fn older_suites(suites: &str) -> Result<Vec<String>, String> {
    if let Some(lacking) = OF_TLS_1_3.iter().find(|it| items(suites).all(|name| name != **it)) {
        return Err(format!(
            "librdkafka always offers the suites of TLS 1.3, so the list must have {lacking}"
        ));
    }
    let older = items(suites).filter(|name| !OF_TLS_1_3.contains(name) && !name.ends_with("_SCSV"));
    older.map(|name| in_openssl(name).ok_or(format!("{name} is not supported"))).collect()
}

/// `None` leaves OpenSSL's own choice.
pub(super) fn list(floor: Floor, older_suites: Option<Vec<String>>) -> Option<String> {
    // With no suite that only TLS 1.2 has, taking the others away would leave an empty list.
    let has_newer = |suites: &[String]| suites.iter().any(|it| !it.ends_with("-SHA"));
    Some(match (floor, older_suites) {
        (Floor::Any, None) => return None,
        (Floor::Tls13, _) => NOTHING.into(),
        (Floor::Tls12, None) => format!("DEFAULT{NO_OLDER}"),
        (_, Some(suites)) if suites.is_empty() => NOTHING.into(),
        (Floor::Tls12, Some(suites)) if has_newer(&suites) => suites.join(":") + NO_OLDER,
        (_, Some(suites)) => suites.join(":"),
    })
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|it| !it.is_empty())
}

fn in_openssl(suite: &str) -> Option<String> {
    let (exchange, cipher) = suite.strip_prefix("TLS_")?.split_once("_WITH_")?;
    let exchange = match exchange {
        "RSA" => "",
        "DHE_RSA" => "DHE-RSA-",
        "ECDHE_RSA" => "ECDHE-RSA-",
        "ECDHE_ECDSA" => "ECDHE-ECDSA-",
        _ => return None,
    };
    let cipher = match Vec::from_iter(cipher.split('_'))[..] {
        ["CHACHA20", "POLY1305", "SHA256"] => "CHACHA20-POLY1305".into(),
        ["AES", bits @ ("128" | "256"), mode, hash @ ("SHA" | "SHA256" | "SHA384")] => match mode {
            "GCM" => format!("AES{bits}-GCM-{hash}"),
            "CBC" => format!("AES{bits}-{hash}"),
            _ => return None,
        },
        _ => return None,
    };
    Some(format!("{exchange}{cipher}"))
}
