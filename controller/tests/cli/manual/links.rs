//! Links and their anchors.

use std::path::Path;

use super::{in_project, pages, parse};

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_to_every_page() {
    let (mut all, mut broken) = (pages(""), Vec::new());
    let index = links(&in_project("README.md"));
    for page in all.iter().filter(|page| !page.ends_with("README.md")) {
        let link = format!("docs/{}", page.file_name().unwrap().display());
        broken.extend((!index.contains(&link)).then(|| format!("README.md lacks {link}")));
    }
    all.extend(["ARCHITECTURE.md", "CHANGELOG.md"].map(in_project));
    for page in &all {
        for link in links(page).iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                file => page.parent().unwrap().join(file),
            };
            if !target.exists() || !anchor.is_empty() && !has_anchor(&target, anchor) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

fn links(page: &Path) -> Vec<String> {
    let prose = parse(page).0.join("\n");
    let targets = prose
        .split("](")
        .skip(1)
        .filter_map(|it| it.split_once(')'));
    targets.map(|(target, _)| target.to_owned()).collect()
}

/// As GitHub makes anchors of headings.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    let headings = parse(page).0.into_iter().filter(|it| it.starts_with('#'));
    headings
        .map(|heading| String::from_iter(heading.chars().filter(is_kept)))
        .any(|heading| heading.trim().to_lowercase().replace(' ', "-") == anchor)
}
