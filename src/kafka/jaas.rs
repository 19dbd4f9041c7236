//! Java's JAAS login entries, as librdkafka's SASL settings.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

const MALFORMED: &str = "expected a login module, `required`, options such as `a=\"b\"`, and `;`";
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
/// Kerberos options that change neither who logs in nor how that is proved.
const HARMLESS: &[&str] = &[
    "client",
    "debug",
    "doNotPrompt",
    "isInitiator",
    "refreshKrb5Config",
    "renewTGT",
    "renewTicket",
    "storeKey",
    "useTicketCache",
];

type Native = Vec<(&'static str, String)>;
type Options<'a> = BTreeMap<&'a str, &'a str>;

#[derive(Debug, PartialEq, Eq)]
enum Token {
    Text(String),
    Punctuation(char),
}

/// What a login is read for.
#[derive(Clone, Copy)]
pub(crate) struct Sasl<'a> {
    pub mechanism: &'a str,
    /// The program that gets Kerberos tickets.
    pub kinit: &'a str,
}

/// Reads the value of `sasl.jaas.config`. An error never quotes an option's value.
pub(crate) fn entry(text: &str, sasl: Sasl<'_>) -> Result<Native, String> {
    login(&tokens(text).ok_or(MALFORMED)?, sasl)
}

/// Reads the `KafkaClient` section of a JAAS file.
pub(crate) fn file(text: &str, sasl: Sasl<'_>) -> Result<Native, String> {
    let tokens = tokens(text.trim_start_matches('\u{feff}')).ok_or(MALFORMED)?;
    let opening = [Token::Text("KafkaClient".into()), Token::Punctuation('{')];
    let start = tokens.windows(2).position(|pair| pair == opening);
    let section = &tokens[start.ok_or("it has no `KafkaClient` section")? + 2..];
    login(section.split(|it| *it == Token::Punctuation('}')).next().unwrap_or_default(), sasl)
}

/// The first of the modules that serves the mechanism.
fn login(tokens: &[Token], sasl: Sasl<'_>) -> Result<Native, String> {
    let wanted = match sasl.mechanism {
        "GSSAPI" => "Krb5LoginModule",
        "PLAIN" => "PlainLoginModule",
        _ => "ScramLoginModule",
    };
    let modules = tokens.split(|it| *it == Token::Punctuation(';')).filter(|it| !it.is_empty());
    let modules = modules.map(module).collect::<Option<Vec<_>>>().ok_or(MALFORMED)?;
    // Both modules with passwords serve either mechanism in Java.
    let has_password = |class| matches!(class, "PlainLoginModule" | "ScramLoginModule");
    let found = modules.iter().find(|it| it.0 == wanted);
    let found = found.or(modules.iter().find(|it| has_password(it.0) && has_password(wanted)));
    let Some((_, options)) = found else {
        return Err(format!("`sasl.mechanism` is {}, which needs a {wanted}", sasl.mechanism));
    };
    let need = |name| options.get(name).ok_or(format!("its login lacks `{name}`"));
    if sasl.mechanism == "GSSAPI" {
        kerberos(options.clone(), sasl.kinit)
    } else if is_true(options.get("tokenauth").copied()) {
        Err("delegation tokens (`tokenauth`) are not supported".into())
    } else {
        let (user, password) = (need("username")?.to_string(), need("password")?.to_string());
        Ok(vec![("sasl.username", user), ("sasl.password", password)])
    }
}

/// The last part of a module's class, and its options.
fn module(tokens: &[Token]) -> Option<(&str, Options<'_>)> {
    let [Token::Text(class), Token::Text(flag), rest @ ..] = tokens else { return None };
    let options = rest.chunks(3).map(|option| match option {
        [Token::Text(name), Token::Punctuation('='), Token::Text(value)] => {
            Some((&**name, &**value))
        }
        _ => None,
    });
    let has_flag = FLAGS.iter().any(|it| it.eq_ignore_ascii_case(flag));
    class.rsplit('.').next().filter(|_| has_flag).zip(options.collect())
}

fn kerberos(mut options: Options<'_>, kinit: &str) -> Result<Native, String> {
    let service = options.remove("serviceName");
    let (principal, keytab) = (options.remove("principal"), options.remove("keyTab"));
    let uses_keytab = options.remove("useKeyTab").map_or(keytab.is_some(), |it| is_true(Some(it)));
    if options.contains_key("ticketCache") {
        return Err("its `ticketCache` can't be honoured; name the cache in KRB5CCNAME".into());
    } else if let Some(name) = options.keys().find(|name| !HARMLESS.contains(name)) {
        return Err(format!("its option `{name}` is not supported"));
    }
    let login = match (uses_keytab, principal) {
        (true, Some(principal)) => {
            ("sasl.kerberos.kinit.cmd", kinit_command(kinit, keytab, principal)?)
        }
        (true, None) => return Err("its login lacks `principal`".into()),
        (false, Some(_)) => {
            return Err("its `principal` needs `useKeyTab=true`. Without that, the login is \
                        whoever holds the ticket cache; remove `principal` if that is meant"
                .into());
        }
        // Somebody else keeps the ticket cache fresh.
        (false, None) => ("sasl.kerberos.min.time.before.relogin", "0".into()),
    };
    let service = service.map(|name| ("sasl.kerberos.service.name", name.to_owned()));
    Ok([login].into_iter().chain(service).collect())
}

fn is_true(value: Option<&str>) -> bool {
    value.is_some_and(|it| it.eq_ignore_ascii_case("true"))
}

/// librdkafka fills in `%{...}` and gives the command to a shell.
fn kinit_command(kinit: &str, keytab: Option<&str>, principal: &str) -> Result<String, String> {
    if [kinit, principal].into_iter().chain(keytab).any(|text| text.contains("%{")) {
        return Err("a keytab, a principal or the path of kinit can't hold `%{`".into());
    }
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let keytab = keytab.map(|path| format!(" -t {}", quoted(path))).unwrap_or_default();
    Ok(format!("{} -k{keytab} -- {}", quoted(kinit), quoted(principal)))
}

fn tokens(text: &str) -> Option<Vec<Token>> {
    let (mut chars, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(first) = chars.next() {
        match first {
            _ if first.is_whitespace() => {}
            '/' if chars.next_if_eq(&'/').is_some() => drop(chars.find(|it| *it == '\n')),
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next()? != '*' || chars.next_if_eq(&'/').is_none() {}
            }
            '=' | ';' | '{' | '}' => tokens.push(Token::Punctuation(first)),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, first)?)),
            _ => {
                let is_plain = |it: &char| !it.is_whitespace() && !"=;{}\"'".contains(*it);
                let rest = std::iter::from_fn(|| chars.next_if(is_plain));
                tokens.push(Token::Text(std::iter::once(first).chain(rest).collect()));
            }
        }
    }
    Some(tokens)
}

fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            end if end == quote => return Some(text),
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                itself => itself,
            },
            plain => plain,
        });
    }
}
