//! Java's JAAS login entries, as librdkafka's SASL settings.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

const MALFORMED: &str = "expected a login module, `required`, options such as `a=\"b\"`, and `;`";

type Native = Vec<(&'static str, String)>;

#[derive(Debug, PartialEq, Eq)]
enum Token {
    Text(String),
    Mark(char),
}

/// Reads the value of `sasl.jaas.config`. An error never quotes an option's value.
pub(super) fn entry(text: &str) -> Result<Native, String> {
    login(&tokens(text).ok_or(MALFORMED)?)
}

/// Reads the `KafkaClient` section of a JAAS file.
pub(super) fn file(text: &str) -> Result<Native, String> {
    let tokens = tokens(text.trim_start_matches('\u{feff}')).ok_or(MALFORMED)?;
    let opening = [Token::Text("KafkaClient".into()), Token::Mark('{')];
    let start = tokens.windows(2).position(|pair| pair == opening);
    login(&tokens[start.ok_or("it has no `KafkaClient` section")? + 2..])
}

fn login(tokens: &[Token]) -> Result<Native, String> {
    let [Token::Text(module), Token::Text(_flag), rest @ ..] = tokens else {
        return Err(MALFORMED.into());
    };
    let (mut options, mut rest) = (BTreeMap::new(), rest);
    while let [Token::Text(name), Token::Mark('='), Token::Text(value), after @ ..] = rest {
        options.insert(&**name, value.clone());
        rest = after;
    }
    if !matches!(rest, [] | [Token::Mark(';'), ..]) {
        return Err(MALFORMED.into());
    }
    let mut take = |name| options.remove(name).ok_or(format!("its login lacks `{name}`"));
    match module.rsplit('.').next().unwrap_or_default() {
        "ScramLoginModule" if take("tokenauth").is_ok_and(|it| it == "true") => {
            Err("delegation tokens are not supported".into())
        }
        "PlainLoginModule" | "ScramLoginModule" => {
            Ok(vec![("sasl.username", take("username")?), ("sasl.password", take("password")?)])
        }
        "Krb5LoginModule" => {
            let mut native = match take("keyTab") {
                Ok(keytab) => {
                    vec![("sasl.kerberos.kinit.cmd", kinit(&keytab, &take("principal")?)?)]
                }
                // Somebody else keeps the ticket cache fresh.
                Err(_) => vec![("sasl.kerberos.min.time.before.relogin", "0".into())],
            };
            native.extend(take("serviceName").map(|name| ("sasl.kerberos.service.name", name)));
            Ok(native)
        }
        _ => Err("its login module is none of those for PLAIN, SCRAM and Kerberos".into()),
    }
}

/// librdkafka fills in `%{...}` and gives the command to a shell.
fn kinit(keytab: &str, principal: &str) -> Result<String, String> {
    if [keytab, principal].iter().any(|text| text.contains("%{")) {
        return Err("a keytab or a principal can't hold `%{`".into());
    }
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    Ok(format!("kinit -k -t {} -- {}", quoted(keytab), quoted(principal)))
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
            '=' | ';' | '{' | '}' => tokens.push(Token::Mark(first)),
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
