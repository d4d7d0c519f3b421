//! Reading the YAML that `-f` names.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use selvedge_model::api::SourceFile;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// In the order given, with each directory's files sorted by name.
pub fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<SourceFile>> {
    let mut sources = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            sources.push(source("stdin".into(), std::io::stdin())?);
            continue;
        }
        for path in if path.is_dir() { yaml_files(path)? } else { vec![path.clone()] } {
            let name = path.display().to_string();
            let file = File::open(&path).with_context(|| format!("cannot read {name}"))?;
            sources.push(source(name, file)?);
        }
    }
    Ok(sources)
}

fn yaml_files(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let name = directory.display();
    let mut files = Vec::new();
    for entry in directory.read_dir().with_context(|| format!("cannot read {name}"))? {
        let entry = entry.with_context(|| format!("cannot read {name}"))?;
        let file = entry.file_name().to_string_lossy().to_lowercase();
        // Editors and macOS leave hidden files with the same ending.
        if !file.starts_with('.') && (file.ends_with(".yaml") || file.ends_with(".yml")) {
            files.push(entry.path());
        }
    }
    ensure!(!files.is_empty(), "{name} holds no .yaml or .yml file");
    files.sort();
    Ok(files)
}

fn source(name: String, reader: impl Read) -> anyhow::Result<SourceFile> {
    let mut bytes = Vec::new();
    let mut reader = reader.take(MAX_FILE_BYTES + 1);
    reader.read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    ensure!(reader.limit() > 0, "{name} is larger than {} MiB; split it", MAX_FILE_BYTES >> 20);
    let text = String::from_utf8(bytes)
        .map_err(|_| anyhow!("{name} is not UTF-8 text; save it as UTF-8"))?;
    Ok(SourceFile { name, text })
}
