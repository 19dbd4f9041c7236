//! The members of Java's named character classes, written as the inside of a Rust class.

pub(super) const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
pub(super) const VERTICAL: &str = r"\n-\r\x{85}\x{2028}\x{2029}";
const HORIZONTAL: &str = r"\x20\t\x{A0}\x{1680}\x{180E}\x{2000}-\x{200A}\x{202F}\x{205F}\x{3000}";
const CASED: &str = r"\p{Lowercase}\p{Uppercase}\p{Lt}";

/// `\d` and its like, by the lower-case letter.
pub(super) fn shorthand(letter: char, unicode: bool) -> Option<&'static str> {
    Some(match (letter, unicode) {
        ('d', false) => "0-9",
        ('d', true) => r"\p{Nd}",
        ('s', false) => r"\x20\t-\r",
        ('s', true) => r"\p{White_Space}",
        ('w', false) => "0-9A-Za-z_",
        ('w', true) => r"\w",
        ('h', _) => HORIZONTAL,
        ('v', _) => VERTICAL,
        _ => return None,
    })
}

/// `\p{name}`. Blocks (`InGreek`) have no translation.
pub(super) fn property(name: &str, unicode: bool, any_case: bool) -> Option<String> {
    let checked = |class: String| regex::Regex::new(&class).is_ok().then_some(class);
    let script = |name: &str| checked(format!(r"\p{{sc={name}}}"));
    let category = |name: &str| match name {
        "Lu" | "Ll" | "Lt" if any_case => Some(r"\p{LC}".into()),
        _ if name.len() <= 2 && name.starts_with(char::is_uppercase) => {
            checked(format!(r"\p{{gc={name}}}"))
        }
        _ => None,
    };
    if let Some((key, value)) = name.split_once('=') {
        return match key.to_ascii_lowercase().as_str() {
            "sc" | "script" => script(value),
            "gc" | "general_category" => category(value),
            _ => None,
        };
    }
    if let Some(name) = name.strip_prefix("Is") {
        let binary = binary(&name.to_ascii_uppercase().replace('_', ""), any_case);
        return binary.map(Into::into).or_else(|| category(name)).or_else(|| script(name));
    }
    let named = match (posix(name, any_case), unicode) {
        (Some(_), true) if name != "ASCII" => binary(&name.to_ascii_uppercase(), any_case),
        (Some(ascii), _) => Some(ascii),
        (None, _) => java_method(name, any_case),
    };
    named.map(Into::into).or_else(|| category(name))
}

fn posix(name: &str, any_case: bool) -> Option<&'static str> {
    Some(match name {
        "Lower" if !any_case => "a-z",
        "Upper" if !any_case => "A-Z",
        "Alpha" | "Lower" | "Upper" => "A-Za-z",
        "ASCII" => r"\x00-\x7F",
        "Digit" => "0-9",
        "Alnum" => "0-9A-Za-z",
        "Punct" => r"\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E",
        "Graph" => r"\x21-\x7E",
        "Print" => r"\x20-\x7E",
        "Blank" => r"\x20\t",
        "Cntrl" => r"\x00-\x1F\x7F",
        "XDigit" => "0-9A-Fa-f",
        "Space" => r"\x20\t-\r",
        _ => return None,
    })
}

fn binary(name: &str, any_case: bool) -> Option<&'static str> {
    Some(match name {
        "LOWER" | "LOWERCASE" | "UPPER" | "UPPERCASE" | "TITLECASE" if any_case => CASED,
        "LOWER" | "LOWERCASE" => r"\p{Lowercase}",
        "UPPER" | "UPPERCASE" => r"\p{Uppercase}",
        "TITLECASE" => r"\p{Lt}",
        "ALPHA" | "ALPHABETIC" => r"\p{Alphabetic}",
        "ALNUM" => r"\p{Alphabetic}\p{Nd}",
        "LETTER" => r"\p{L}",
        "DIGIT" => r"\p{Nd}",
        "IDEOGRAPHIC" => r"\p{Ideographic}",
        "PUNCT" | "PUNCTUATION" => r"\p{P}",
        "CNTRL" | "CONTROL" => r"\p{Cc}",
        "SPACE" | "WHITESPACE" => r"\p{White_Space}",
        "BLANK" => r"\p{Zs}\t",
        "XDIGIT" | "HEXDIGIT" => r"\p{Nd}\p{Hex_Digit}",
        "WORD" => r"\w",
        _ => return None,
    })
}

fn java_method(name: &str, any_case: bool) -> Option<&'static str> {
    match name.strip_prefix("java")? {
        "LetterOrDigit" => Some(r"\p{L}\p{Nd}"),
        "SpaceChar" => Some(r"\p{Z}"),
        "ISOControl" => Some(r"\p{Cc}"),
        "Whitespace" => Some(r"\t-\r\x1C-\x1F[\p{Z}&&[^\x{A0}\x{2007}\x{202F}]]"),
        method @ ("LowerCase" | "UpperCase" | "TitleCase" | "Alphabetic" | "Letter" | "Digit"
        | "Ideographic") => binary(&method.to_ascii_uppercase(), any_case),
        _ => None,
    }
}
