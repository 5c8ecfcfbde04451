//! Reading the text of `.gitmodules`. libgit2's reader would follow `include` lines to other files.

pub const FILE_NAME: &str = ".gitmodules";

#[derive(Default)]
pub struct Submodule<'a> {
    path: Option<&'a str>,
    pub url: Option<&'a str>,
}

/// The first submodule that is mounted at `path`.
pub fn find<'a>(text: &'a str, path: &str) -> Option<Submodule<'a>> {
    parse(text).into_iter().find(|submodule| submodule.path == Some(path))
}

/// One for each section. Of a setting that is repeated, the first counts.
fn parse(text: &str) -> Vec<Submodule<'_>> {
    let mut submodules = Vec::new();
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if line.starts_with('[') {
            submodules.push(Submodule::default());
        } else if let Some((key, value)) = line.split_once('=')
            && let Some(submodule) = submodules.last_mut()
        {
            let setting = match key.trim().to_ascii_lowercase().as_str() {
                "path" => &mut submodule.path,
                "url" => &mut submodule.url,
                _ => continue,
            };
            setting.get_or_insert(value.trim().trim_matches('"'));
        }
    }
    submodules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submodule_is_found_by_its_path_however_that_is_written() {
        let text = "[submodule \"a\"]\n\tpath = apps\n# url = old\n\turl = ../apps.git?x=1\n\
                    [submodule \"b\"]\r\nURL=\"../b.git\"\r\nPath = \"my apps\"\r\n\
                    [submodule \"c\"]\npath = bare\n";
        let url_of = |path| find(text, path).map(|submodule| submodule.url);
        assert_eq!(url_of("apps"), Some(Some("../apps.git?x=1")));
        assert_eq!(url_of("my apps"), Some(Some("../b.git")));
        assert_eq!(url_of("bare"), Some(None));
        assert_eq!(url_of("a"), None);
    }
}
