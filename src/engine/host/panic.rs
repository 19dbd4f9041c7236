//! Panics, as failures that the rest of the agent outlives.

use std::cell::Cell;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    static IS_DISCREET: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, whose panics may quote an event. Their messages must stay out of the log.
pub(crate) fn discreetly(work: impl FnOnce()) {
    let was = IS_DISCREET.replace(true);
    work();
    IS_DISCREET.set(was);
}

pub(crate) fn is_discreet() -> bool {
    IS_DISCREET.get()
}

pub(crate) fn contain<T>(
    work: impl FnOnce() -> Result<T, Box<dyn Error + Send + Sync>>,
) -> Result<T, Box<dyn Error + Send + Sync>> {
    // What the panic left half done is dropped, and rebuilt from the channel.
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(format!("it panicked ({text}), which is a bug").into())
    })
}
