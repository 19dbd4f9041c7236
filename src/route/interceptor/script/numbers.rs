//! Numbers that Rhai's integers and floats would change.
//!
//! One that they can't hold is a [`BigNumber`], which keeps its text. One that they hold but would
//! spell otherwise, as `1.50`, is tagged with its place in a list of spellings.

use std::cell::RefCell;
use std::cmp::Ordering;

use rhai::{Dynamic, Engine, EvalAltResult, FLOAT, INT, ImmutableString};

use super::limits;

/// From here on, floats can't tell one integer from the next.
const COARSE: u64 = 1 << FLOAT::MANTISSA_DIGITS;
/// The most digits that a producer writes for a float.
const FLOAT_DIGITS: usize = 17;

type Outcome<T> = Result<T, Box<EvalAltResult>>;

/// An operator, and what it does.
type Sum<T, R> = (&'static str, fn(T, T) -> R);
type Comparison = (&'static str, fn(Ordering) -> bool);

thread_local! {
    static SPELLINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone)]
pub(super) struct BigNumber(pub ImmutableString);

/// Forgets the spellings of this thread's last run.
pub(super) fn begin() {
    SPELLINGS.take();
}

/// The value of a JSON number.
pub(super) fn from_json(text: &str) -> Outcome<Dynamic> {
    let is_whole = !text.contains(['.', 'e', 'E']);
    let mut value = match (text.parse::<INT>(), text.parse::<FLOAT>()) {
        (Ok(whole), _) if text != "-0" => return Ok(whole.into()),
        (Ok(whole), _) => Dynamic::from_int(whole),
        (_, Ok(float)) if !is_whole && holds(float, text) => Dynamic::from_float(float),
        _ => return Ok(Dynamic::from(BigNumber(text.into()))),
    };
    if usual_spelling(&value).as_deref() != Some(text) {
        limits::charge(text.len())?;
        let place = SPELLINGS.with_borrow_mut(|all| {
            all.push(text.into());
            all.len()
        });
        value.set_tag(place.try_into().map_err(|_| "the JSON has too many numbers")?);
    }
    Ok(value)
}

/// A number as JSON: as it came, unless the script has changed it. `None` for anything else.
pub(super) fn to_json(value: &Dynamic) -> Option<String> {
    if let Some(big) = value.read_lock::<BigNumber>() {
        return Some(big.0.to_string());
    }
    let is_its = |text: &&String| match value.as_int() {
        Ok(whole) => text.parse() == Ok(whole),
        Err(_) => {
            text.parse().ok().map(FLOAT::to_bits) == value.as_float().ok().map(FLOAT::to_bits)
        }
    };
    let place = usize::try_from(value.tag()).ok().and_then(|tag| tag.checked_sub(1));
    let spelt = SPELLINGS.with_borrow(|all| Some(all.get(place?).filter(is_its)?.to_string()));
    spelt.or_else(|| usual_spelling(value))
}

fn usual_spelling(value: &Dynamic) -> Option<String> {
    let float = || Some(serde_json::Number::from_f64(value.as_float().ok()?)?.to_string());
    value.as_int().ok().map(|it| it.to_string()).or_else(float)
}

/// Whether `float` has every digit of `text`.
fn holds(float: FLOAT, text: &str) -> bool {
    let Some(written) = Decimal::of(text).filter(|it| it.digits.len() <= FLOAT_DIGITS) else {
        return false;
    };
    let places = written.digits.len().saturating_sub(1);
    let forms = [format!("{float:e}"), format!("{float:.places$e}")];
    float.is_finite() && forms.iter().any(|it| Decimal::of(it).as_ref() == Some(&written))
}

/// `sign × 0.digits × 10^exponent`, with no zero at either end of the digits.
#[derive(PartialEq, Eq)]
struct Decimal {
    sign: i8,
    exponent: i64,
    digits: String,
}

impl Decimal {
    fn of(text: &str) -> Option<Decimal> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let size = number.trim_start_matches('-');
        let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
        let all = [whole, fraction].concat();
        all.bytes().all(|it| it.is_ascii_digit()).then_some(())?;
        let zeros = all.len() - all.trim_start_matches('0').len();
        let exponent = i64::from(exponent.parse::<i32>().ok()?) + whole.len() as i64 - zeros as i64;
        let digits = all.trim_matches('0').to_owned();
        Some(match number.starts_with('-') {
            _ if digits.is_empty() => Decimal { sign: 0, exponent: 0, digits },
            is_negative => Decimal { sign: if is_negative { -1 } else { 1 }, exponent, digits },
        })
    }

    fn compare(&self, other: &Decimal) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { size.reverse() } else { size })
    }
}

/// What can stand beside a `BigNumber` in a sum or a comparison.
trait Operand: Clone + Send + Sync + 'static {
    fn text(&self) -> String;

    /// Whether it may stand for any of several integers.
    fn is_coarse(&self) -> bool {
        false
    }
}

impl Operand for BigNumber {
    fn text(&self) -> String {
        self.0.to_string()
    }
}

impl Operand for INT {
    fn text(&self) -> String {
        self.to_string()
    }
}

impl Operand for FLOAT {
    fn text(&self) -> String {
        format!("{self:e}")
    }

    fn is_coarse(&self) -> bool {
        self.abs() >= COARSE as FLOAT
    }
}

pub(super) fn register(engine: &mut Engine) {
    engine.register_type_with_name::<BigNumber>("big_number");
    engine
        .register_fn("to_string", |it: BigNumber| it.0)
        .register_fn("to_debug", |it: BigNumber| it.0);
    engine.register_fn("to_float", |it: BigNumber| it.0.parse().unwrap_or(FLOAT::NAN));
    engine.register_fn("-", |it: BigNumber| calculate(&0, &it, i128::checked_sub));
    register_exact::<BigNumber, BigNumber>(engine);
    register_exact::<BigNumber, INT>(engine);
    register_exact::<INT, BigNumber>(engine);
    register_exact::<BigNumber, FLOAT>(engine);
    register_exact::<FLOAT, BigNumber>(engine);

    // Rhai's own way to mix an integer with a float rounds it, and is tried first unless this is off.
    engine.set_fast_operators(false);
    let mixed: [Sum<FLOAT, FLOAT>; 6] = [
        ("+", |a, b| a + b),
        ("-", |a, b| a - b),
        ("*", |a, b| a * b),
        ("/", |a, b| a / b),
        ("%", |a, b| a % b),
        ("**", FLOAT::powf),
    ];
    for (sign, work) in mixed {
        engine.register_fn(sign, move |a: INT, b: FLOAT| widen(a).map(|a| work(a, b)));
        engine.register_fn(sign, move |a: FLOAT, b: INT| widen(b).map(|b| work(a, b)));
        let assign = move |a: &mut FLOAT, b: INT| widen(b).map(|b| *a = work(*a, b));
        engine.register_fn(format!("{sign}="), assign);
    }
}

fn widen(whole: INT) -> Outcome<FLOAT> {
    if whole.unsigned_abs() < COARSE { Ok(whole as FLOAT) } else { Err(would_round()) }
}

fn register_exact<A: Operand, B: Operand>(engine: &mut Engine) {
    let sums: [Sum<i128, Option<i128>>; 5] = [
        ("+", i128::checked_add),
        ("-", i128::checked_sub),
        ("*", i128::checked_mul),
        ("/", i128::checked_div),
        ("%", i128::checked_rem),
    ];
    for (sign, work) in sums {
        engine.register_fn(sign, move |a: A, b: B| calculate(&a, &b, work));
    }
    let tests: [Comparison; 6] = [
        ("==", Ordering::is_eq),
        ("!=", Ordering::is_ne),
        ("<", Ordering::is_lt),
        ("<=", Ordering::is_le),
        (">", Ordering::is_gt),
        (">=", Ordering::is_ge),
    ];
    for (sign, test) in tests {
        engine.register_fn(sign, move |a: A, b: B| compare(&a, &b).map(test));
    }
}

fn calculate(
    a: &impl Operand,
    b: &impl Operand,
    work: fn(i128, i128) -> Option<i128>,
) -> Outcome<Dynamic> {
    let (a, b) = a.text().parse().ok().zip(b.text().parse().ok()).ok_or_else(would_round)?;
    from_json(&work(a, b).ok_or("a division by zero, or a result beyond 128 bits")?.to_string())
}

fn compare(a: &impl Operand, b: &impl Operand) -> Outcome<Ordering> {
    let (first, second) = (a.text(), b.text());
    // A long integer in the script's own text has become a float.
    let is_unclear = (a.is_coarse() || b.is_coarse()) && first.parse::<FLOAT>() == second.parse();
    let both = Decimal::of(&first).zip(Decimal::of(&second)).filter(|_| !is_unclear);
    both.map(|(a, b)| a.compare(&b)).ok_or_else(would_round)
}

fn would_round() -> Box<EvalAltResult> {
    "that would round a number; call `to_float()` on it if that is meant".into()
}
