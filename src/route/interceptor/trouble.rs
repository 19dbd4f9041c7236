//! Why an interceptor could not finish an event, for the dead letter and for the log.
//!
//! The log has more readers than the events, so it must not quote them. The built-in interceptors'
//! messages never do. Any other text is confidential.

pub(in crate::route) type Trouble = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{full}")]
struct Confidential {
    public: String,
    full: Trouble,
}

/// Keeps the text of `full` from the log, which gets `public`, unless it has such a text already.
pub(super) fn confide(public: impl Into<String>, full: impl Into<Trouble>) -> Trouble {
    match full.into() {
        full if full.is::<Confidential>() => full,
        full => Confidential { public: public.into(), full }.into(),
    }
}

pub(super) fn public(trouble: &Trouble) -> String {
    trouble
        .downcast_ref::<Confidential>()
        .map_or_else(|| trouble.to_string(), |it| it.public.clone())
}
