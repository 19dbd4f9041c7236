//! What can be wrong with a value before its type is looked at.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("the value is not UTF-8 (save the file as UTF-8, or write `\\uXXXX`)")]
    Undecodable,
    #[error("`\\u` needs the 4 hex digits of a character (write `\\\\` for a backslash)")]
    BadEscape,
    #[error(
        "it is not clear whether a single backslash belongs to the pattern (write `\\\\` if it \
         does, and otherwise leave it out)"
    )]
    UnclearBackslash,
    #[error("a quote has no partner, or encloses only a part of the value")]
    StrayQuote,
    #[error("there is only a comment, and no value")]
    OnlyComment,
    #[error(
        "it is not clear whether `#` starts a comment (put a space after it if it does, and \
         otherwise quotes round the value)"
    )]
    UnclearComment,
    #[error("a Windows drive or backslash names nothing here (write the path with `/`)")]
    Windows,
    #[error("no shell reads `$NAME` here (write `${{env:NAME}}`, or `\\$` for the sign itself)")]
    ShellVariable,
    #[error("the path is empty")]
    EmptyPath,
    #[error("it looks like several paths (separate them with commas, or put one in quotes)")]
    SeveralPaths,
    #[error("`${{...}}` refers to itself, or nests too deeply")]
    Circular,
    #[error("`${{...}}` expands to too much text")]
    TooLong,
    #[error("`${{date:...}}` takes only yyyy, yy, MM, dd, HH, mm, ss, SSS and quoted text")]
    DatePattern,
    #[error(
        "`${{...}}` names a variable that is not set (set it, or write `${{env:NAME:-default}}`)"
    )]
    Unset,
    #[error(
        "`${{...}}` names no key or filter (write `${{env:NAME}}` to read the environment, or \
         `$${{` for the text itself)"
    )]
    UnknownReference,
    #[error("its filter's command is not run by a check, so the value is not checked")]
    NotFetched,
    #[error("its filter gave no value")]
    FetchFailed,
    #[error("the quotes are part of this value (if they are meant, put `\\` before the first)")]
    KeptQuotes,
    #[error("`#` and what follows are part of this value (if they are meant, write `\\#`)")]
    KeptComment,
    #[error("a single backslash is dropped (write `\\\\` to keep it)")]
    DroppedBackslash,
}

impl Flaw {
    /// Whether the value may well be what was meant, and stands.
    pub fn is_doubt(self) -> bool {
        matches!(self, Flaw::KeptQuotes | Flaw::KeptComment | Flaw::DroppedBackslash)
    }
}
