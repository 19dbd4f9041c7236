//! Who may read a sink's local files.

use serde::{Deserialize, Serialize};

use crate::config::{Kind, Value};
use crate::engine::disk::Access;

/// The mode that the configuration sets, if it does. It is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FileMode(Option<u32>);

impl FileMode {
    /// Unless a mode is set, the default without what Hadoop's `umask` takes from the group.
    pub fn within(self, umask: u32) -> FileMode {
        FileMode(self.0.or((umask & 0o040 != 0).then_some(0o600)))
    }

    pub fn access(self) -> Access {
        self.0.map_or(Access::Group, Access::Exactly)
    }
}

impl Value for FileMode {
    type Output = FileMode;
    const KIND: Kind = Kind::Text;
    const OPTIONAL: bool = true;

    fn parse(text: &str) -> Result<FileMode, String> {
        match u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8) {
            Ok(mode @ 0o600..=0o777) => Ok(FileMode(Some(mode))),
            Ok(..0o600) => Err("the owner must be able to read and write, as in `0640`".into()),
            _ => Err("expected a mode in octal, such as `0640`".into()),
        }
    }

    fn absent() -> Option<FileMode> {
        Some(FileMode::default())
    }
}
