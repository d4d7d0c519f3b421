//! Reading the YAML that `-f` names.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use selvedge_model::api::SourceFile;
use walkdir::{DirEntry, WalkDir};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// In the order given, with each directory's files sorted by name, and then its subdirectories.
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
    // Editors and macOS leave hidden files with the same ending, and Kubernetes hidden directories.
    let is_shown =
        |it: &DirEntry| it.depth() == 0 || !it.file_name().to_string_lossy().starts_with('.');
    let is_yaml = |path: &PathBuf| {
        path.extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("yaml") || it.eq_ignore_ascii_case("yml"))
            && !path.is_dir()
    };
    let entries = WalkDir::new(directory)
        .follow_links(true)
        .sort_by_key(|it| (it.file_type().is_dir(), it.file_name().to_owned()));
    let paths =
        entries.into_iter().filter_entry(is_shown).map(|entry| entry.map(DirEntry::into_path));
    let mut files = paths
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("cannot read {}", directory.display()))?;
    files.retain(is_yaml);
    ensure!(!files.is_empty(), "{} holds no .yaml or .yml file", directory.display());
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
