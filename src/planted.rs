//! Bugs that tests plant to show that the crash harness catches them.
//!
//! `planted!(Name)` is the constant `false` outside this crate's own unit tests.

#[cfg(not(test))]
macro_rules! planted {
    ($bug:ident) => {
        false
    };
}

#[cfg(test)]
macro_rules! planted {
    ($bug:ident) => {
        $crate::planted::PLANTED.get() == stringify!($bug)
    };
}

#[cfg(test)]
thread_local! {
    /// The name of the bug that is active on this thread. A simulation runs on one.
    pub(crate) static PLANTED: std::cell::Cell<&'static str> = const { std::cell::Cell::new("") };
}
