//! The manual's links.

use std::fs;
use std::path::Path;

use selvedge_testkit::Result;

fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|c: char| !(c.is_alphanumeric() || "-_".contains(c)), "")
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let docs =
        walkdir::WalkDir::new(root.join("docs")).into_iter().flatten().map(|it| it.into_path());
    let pages = docs.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    let (mut count, mut broken) = (0, Vec::new());
    for page in pages.chain(["README.md", "CHANGELOG.md"].map(|name| root.join(name))) {
        let text = fs::read_to_string(&page)?;
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_part = |text: String| {
                text.lines().any(|line| line.starts_with('#') && anchor(line) == part)
            };
            count += 1;
            if !(target.exists() && (part.is_empty() || has_part(fs::read_to_string(&target)?))) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty() && count > 50, "{count} links; {broken:#?}");
    Ok(())
}
