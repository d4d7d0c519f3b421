//! Files that hold secrets.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// Replaces `path` with a file of mode 0600. A crash leaves the old file or the new one.
pub fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    File::open(directory)?.sync_all()
}
