//! Files that hold secrets and must never be seen half written.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Creates `path` and its parents, the new ones open to their owner only.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces `path` with a file of mode 0600. After a crash it holds the old bytes or the new.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let parent = parent.unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(parent)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(parent)?.sync_all()
}

/// Writes `ca.crt`, `tls.crt` and `tls.key` into the directory `path`.
pub fn write_credentials(
    path: &Path,
    credentials: &selvedge_model::node_plan::Credentials,
) -> io::Result<()> {
    create_private_dir(path)?;
    let files = [
        ("ca.crt", &credentials.ca),
        ("tls.key", &credentials.key),
        ("tls.crt", &credentials.certificate),
    ];
    for (name, pem) in files {
        let path = path.join(name);
        // Most plans change no certificate, and small nodes run on flash memory.
        if !std::fs::read(&path).is_ok_and(|old| old == pem.as_bytes()) {
            write_private(&path, pem.as_bytes())?;
        }
    }
    Ok(())
}
