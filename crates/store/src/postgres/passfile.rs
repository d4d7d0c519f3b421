//! libpq's password file: lines of `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// From the first line that matches. A file that others may read is passed over.
pub fn password(file: &Path, wanted: [&str; 4]) -> Option<String> {
    let metadata = file.metadata().ok().filter(|metadata| metadata.is_file())?;
    if metadata.permissions().mode() & 0o077 != 0 {
        tracing::warn!(file = %file.display(), "not reading the password file; give it mode 0600");
        return None;
    }
    let text = std::fs::read(file).ok()?;
    String::from_utf8_lossy(&text).lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut rest = line;
        for wanted in wanted {
            let (value, after) = field(rest);
            rest = after.filter(|_| rest.starts_with("*:") || value == wanted)?;
        }
        Some(field(rest).0)
    })
}

/// The first field without its escapes, and what follows its colon.
fn field(text: &str) -> (String, Option<&str>) {
    let (mut value, mut rest) = (String::new(), text.chars());
    while let Some(next) = rest.next() {
        match next {
            ':' => return (value, Some(rest.as_str())),
            '\\' => value.push(rest.next().unwrap_or('\\')),
            other => value.push(other),
        }
    }
    (value, None)
}
