//! Constructs that translate well, but on which the two engines give different results.

use fancy_regex::{Expr, LookAround};

const ENDLESS: usize = usize::MAX;

/// Names the first such construct in a translated pattern.
pub(super) fn find(expr: &Expr) -> Option<&'static str> {
    let captures = |expr: &Expr| expr.has_descendant_or_self(|it| matches!(it, Expr::Group(_)));
    match expr {
        // Java takes one more, empty, turn.
        Expr::Repeat { child, hi: 2.., .. } if lengths(child).0 == 0 && captures(child) => {
            return Some("a repeated group that may be empty, as in (a*)*");
        }
        // Java tries the shortest first, and its count of the longest overflows.
        Expr::LookAround(inside, LookAround::LookBehind | LookAround::LookBehindNeg) => {
            match lengths(inside) {
                (_, ENDLESS) => return Some("a look-behind without a greatest length"),
                (least, most) if least < most && captures(inside) => {
                    return Some("a group in a look-behind of varying length");
                }
                _ => {}
            }
        }
        _ => {}
    }
    expr.children_iter().find_map(find)
}

/// The fewest and the most characters that `expr` matches.
fn lengths(expr: &Expr) -> (usize, usize) {
    let parts = expr.children_iter().map(lengths);
    match expr {
        Expr::Any { .. } | Expr::Delegate { .. } => (1, 1),
        Expr::Literal { val, .. } => (val.chars().count(), val.chars().count()),
        Expr::LookAround(..) => (0, 0),
        Expr::Backref { .. } => (0, ENDLESS),
        Expr::Alt(_) => parts.fold((ENDLESS, 0), |all, it| (all.0.min(it.0), all.1.max(it.1))),
        Expr::Repeat { child, lo, hi, .. } => {
            let (least, most) = lengths(child);
            (least.saturating_mul(*lo), most.saturating_mul(*hi))
        }
        _ => parts.fold((0, 0), |sum, it| (sum.0.saturating_add(it.0), sum.1.saturating_add(it.1))),
    }
}
