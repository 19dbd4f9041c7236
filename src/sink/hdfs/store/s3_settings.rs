//! Hadoop's `fs.s3a.*` settings, as those of the S3 client.

use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{ClientOptions, RetryConfig};
use reqwest::header::{HeaderMap, HeaderValue, IF_NONE_MATCH};

use crate::sink::hdfs::access::Access;

/// Says why the settings can't be honoured, if they can't.
pub(in crate::sink::hdfs) fn check(bucket: &str, access: &Access) -> Result<(), String> {
    builder(bucket, access, false).map(drop)
}

/// What the settings leave open comes from the `AWS_*` variables, and then from the instance.
pub(super) fn builder(
    bucket: &str,
    access: &Access,
    is_conditional: bool,
) -> Result<AmazonS3Builder, String> {
    let site = &access.site;
    let get = |key: &str| {
        let for_bucket = site.get(&format!("fs.s3a.bucket.{bucket}.{key}"));
        for_bucket.or_else(|| site.get(&format!("fs.s3a.{key}")))
    };
    let is = |key, wanted| get(key).is_some_and(|value| value.eq_ignore_ascii_case(wanted));
    if get("assumed.role.arn").is_some() {
        return Err("`fs.s3a.assumed.role.arn` is not supported; give the agent the role itself, \
                    as an instance profile or a web identity"
            .into());
    }

    let mut headers = HeaderMap::new();
    if is_conditional {
        headers.insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
    } else if let Some(acl) = get("acl.default") {
        let acl = HeaderValue::try_from(canned_acl(acl));
        headers.insert("x-amz-acl", acl.map_err(|_| "`fs.s3a.acl.default` is no canned ACL")?);
    }
    let scheme = if is("connection.ssl.enabled", "false") { "http" } else { "https" };
    // Each call has `hdfs.callTimeout`, and the supervisor retries.
    let mut options = ClientOptions::new().with_timeout_disabled().with_allow_http(true);
    if let Some(host) = get("proxy.host") {
        let login = get("proxy.username").zip(get("proxy.password")).map(|(user, password)| {
            let [user, password] = [user, password].map(|text| {
                percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC)
            });
            format!("{user}:{password}@")
        });
        let port = get("proxy.port").unwrap_or(if scheme == "http" { "80" } else { "443" });
        let scheme = if is("proxy.ssl.enabled", "true") { "https" } else { "http" };
        let login = login.unwrap_or_default();
        options = options.with_proxy_url(format!("{scheme}://{login}{host}:{port}"));
    }
    let retry_timeout = Duration::from_secs(2);
    let mut s3 = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_client_options(options.with_default_headers(headers))
        .with_retry(RetryConfig { max_retries: 3, retry_timeout, ..RetryConfig::default() })
        .with_request_payer(is("requester.pays.enabled", "true"));

    let older = |scheme| {
        let get = |key| site.get(&format!("fs.{scheme}.{key}"));
        get("awsAccessKeyId").zip(get("awsSecretAccessKey"))
    };
    let in_path = access.keys.as_ref().map(|(id, secret)| (id.as_str(), secret.as_str()));
    let in_site = || get("access.key").zip(get("secret.key")).or(older("s3n")).or(older("s3"));
    if let Some((id, secret)) = in_path.or_else(in_site) {
        s3 = s3.with_access_key_id(id).with_secret_access_key(secret);
    } else if get("access.key").or(get("secret.key")).is_some() {
        return Err("`fs.s3a.access.key` and `fs.s3a.secret.key` must be set together".into());
    } else if get("aws.credentials.provider").is_some_and(|it| it.contains("Anonymous")) {
        s3 = s3.with_skip_signature(true);
    }
    if let Some(token) = get("session.token") {
        s3 = s3.with_token(token);
    }

    let is_path_style = is("path.style.access", "true");
    if let Some(region) = get("endpoint.region").or_else(|| region_in(get("endpoint")?)) {
        s3 = s3.with_region(region);
    }
    if let Some(endpoint) = get("endpoint").filter(|it| *it != "s3.amazonaws.com") {
        let (scheme, host) = endpoint.split_once("://").unwrap_or((scheme, endpoint));
        // A bucket can't be part of a host's name that is an address.
        let is_address = host.starts_with('[') || host.split('.').take(3).all(is_number);
        let in_host = !is_path_style && !is_address;
        let prefix = if in_host { format!("{bucket}.") } else { String::new() };
        let endpoint = format!("{scheme}://{prefix}{}", host.trim_end_matches('/'));
        s3 = s3.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
        s3 = s3.with_virtual_hosted_style_request(in_host);
    }

    let algorithm = get("encryption.algorithm").or(get("server-side-encryption-algorithm"));
    let key = get("encryption.key").or(get("server-side-encryption.key"));
    let mut encrypt_with = |name: &str, value: &str| {
        let name = name.parse().map_err(|error: object_store::Error| error.to_string())?;
        s3 = std::mem::take(&mut s3).with_config(name, value);
        Ok::<_, String>(())
    };
    let (kind, key_name) = match algorithm {
        None => return Ok(s3),
        Some("AES256" | "SSE-S3") => ("AES256", None),
        Some("SSE-KMS") => ("aws:kms", Some("sse_kms_key_id")),
        Some("DSSE-KMS") => ("aws:kms:dsse", Some("sse_kms_key_id")),
        Some("SSE-C") => ("sse-c", Some("sse_customer_key_base64")),
        Some(other) => return Err(format!("S3 encryption by {other:?} is not supported")),
    };
    encrypt_with("server_side_encryption", kind)?;
    key_name.zip(key).map_or(Ok(()), |(name, key)| encrypt_with(name, key))?;
    Ok(s3)
}

fn is_number(text: &str) -> bool {
    text.parse::<u8>().is_ok()
}

/// The region in an endpoint such as `s3.eu-west-1.amazonaws.com`.
fn region_in(endpoint: &str) -> Option<&str> {
    let (before, _) = endpoint.split_once(".amazonaws.com")?;
    let last = before.rsplit(['.', '/']).next()?;
    Some(last.strip_prefix("s3-").unwrap_or(last)).filter(|region| region.contains('-'))
}

/// `BucketOwnerFullControl` as `bucket-owner-full-control`.
fn canned_acl(name: &str) -> String {
    let mut words = String::new();
    for letter in name.chars() {
        words.extend((letter.is_ascii_uppercase() && !words.is_empty()).then_some('-'));
        words.push(letter.to_ascii_lowercase());
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sink::hdfs::access::{Origin, Place};

    fn settings(pairs: &[(&str, &str)], wanted: [&str; 2]) -> Result<[String; 2], String> {
        let mut access = Access::of(Origin::at(Place::Bucket("logs".into())))?;
        access.site = pairs.iter().map(|(key, value)| (format!("fs.s3a.{key}"), *value)).collect();
        let s3 = builder("logs", &access, false)?;
        Ok(wanted.map(|key| s3.get_config_value(&key.parse().unwrap()).unwrap_or_default()))
    }

    #[test]
    fn endpoints_give_their_style_and_region() {
        let found = |pairs| settings(pairs, ["aws_endpoint_url_s3", "region"]).unwrap();
        let aws = found(&[("endpoint", "s3.eu-west-1.amazonaws.com")]);
        assert_eq!(aws, ["https://logs.s3.eu-west-1.amazonaws.com", "eu-west-1"]);
        let plain = [("endpoint", "minio:9000"), ("connection.ssl.enabled", "false")];
        assert_eq!(found(&plain)[0], "http://logs.minio:9000");
        let by_path = [("endpoint", "http://minio/"), ("bucket.logs.path.style.access", "TRUE")];
        assert_eq!(found(&by_path)[0], "http://minio");
        assert_eq!(found(&[("endpoint", "10.0.0.1:9000")])[0], "https://10.0.0.1:9000");
    }

    #[test]
    fn security_settings_are_honoured_or_refused() {
        let wanted = ["server_side_encryption", "sse_kms_key_id"];
        let kms = [("encryption.algorithm", "SSE-KMS"), ("encryption.key", "arn")];
        assert_eq!(settings(&kms, wanted).unwrap(), ["aws:kms", "arn"]);
        for (key, value, named) in [
            ("encryption.algorithm", "CSE-KMS", "CSE-KMS"),
            ("assumed.role.arn", "arn", "assumed.role.arn"),
            ("access.key", "id", "set together"),
        ] {
            assert!(settings(&[(key, value)], wanted).unwrap_err().contains(named));
        }
        assert_eq!(canned_acl("BucketOwnerFullControl"), "bucket-owner-full-control");
    }
}
