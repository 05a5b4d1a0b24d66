//! Which split a file is in, by the names that the Hugging Face Hub goes by.

use tensql_core::{Error, Result, bail, fault, suggestion};

const WORDS: [(&str, &[&str]); 3] = [
    ("train", &["train", "training"]),
    ("validation", &["validation", "valid", "val", "dev"]),
    ("test", &["test", "testing", "eval", "evaluation"]),
];

/// The folder in which a repository keeps its files.
pub(super) const DATA: &str = "data";

/// The split that a word of a name tells, as in `train-0.parquet` or `imdb_test2`.
pub(super) fn named_in(name: &str) -> Option<&'static str> {
    let mut words =
        name.split(['-', '.', '_', ' ']).map(|word| word.trim_end_matches(|letter: char| letter.is_ascii_digit()));
    words
        .find_map(|word| WORDS.iter().find(|(_, known)| known.iter().any(|known| word.eq_ignore_ascii_case(known))))
        .map(|(split, _)| *split)
}

/// The start of a name such as `extra-00000-of-00002.parquet`.
fn before_count(name: &str) -> Option<&str> {
    let (start, rest) = name.split_once("-of-")?;
    let (split, number) = start.rsplit_once('-')?;
    let is_count = |digits: &str| digits.len() == 5 && digits.bytes().all(|digit| digit.is_ascii_digit());
    (is_count(number) && is_count(rest.get(..5)?)).then_some(split)
}

pub(super) fn unsplit(wanted: &str) -> Error {
    fault!(
        "no split '{wanted}': this is not a datasets folder with splits, and no name in it tells one; a partition such as split={wanted} is a column, for WHERE"
    )
}

/// The split that is wanted, or else the only one.
pub(super) fn one_of<'a>(splits: &[&'a str], wanted: Option<&str>) -> Result<&'a str> {
    let listed = splits.join(", ");
    match (wanted, splits) {
        (None, [only]) => Ok(only),
        (None, _) => {
            bail!("the store has the splits {listed}; choose one with the option 'split', or add it to the path")
        }
        (Some(split), _) => splits
            .iter()
            .find(|known| **known == split)
            .copied()
            .ok_or_else(|| fault!("no split '{split}' among {listed}{}", suggestion(split, splits.iter().copied()))),
    }
}

/// The files of one split, and its name. Each comes with its path from the folder that `top` leads to.
pub(super) fn choose<T>(
    files: Vec<(Vec<String>, T)>,
    top: &[String],
    wanted: Option<&str>,
) -> Result<(Vec<T>, Option<String>)> {
    type Scheme = for<'a> fn(&'a [String], Option<&String>) -> Option<&'a str>;
    let schemes: [Scheme; 3] = [
        |path, top| {
            before_count(path.last()?).filter(|_| path.iter().nth_back(1).or(top).is_some_and(|folder| folder == DATA))
        },
        |path, _| {
            path[..path.len() - 1].iter().filter(|folder| !folder.contains('=')).find_map(|folder| named_in(folder))
        },
        |path, _| named_in(path.last()?),
    ];
    let by =
        |scheme: &Scheme| Vec::from_iter(files.iter().map(|(path, _)| scheme(path, top.last()).map(str::to_owned)));
    let Some(splits) = schemes.iter().map(by).find(|splits| splits.iter().any(Option::is_some)) else {
        return wanted.map_or_else(
            || Ok((files.into_iter().map(|(_, file)| file).collect(), None)),
            |wanted| Err(unsplit(wanted)),
        );
    };
    let mut names: Vec<_> = splits.iter().flatten().map(String::as_str).collect();
    names.sort_unstable();
    names.dedup();
    // A folder called `val` is the split 'validation', and may be asked for by its own name.
    let wanted = wanted.map(|wanted| {
        WORDS
            .iter()
            .find(|(_, words)| !names.contains(&wanted) && words.contains(&wanted))
            .map_or(wanted, |(split, _)| split)
    });
    let advice = |error: Error| if wanted.is_none() { fault!("{error}; a glob reads them all") } else { error };
    let split = one_of(&names, wanted).map_err(advice)?.to_owned();
    if let Some(other) = splits.iter().position(Option::is_none).filter(|_| wanted.is_none()) {
        bail!(
            "the store has the split {split}, and files of none, such as {}; choose it with the option 'split', or files with a glob",
            files[other].0.join("/")
        );
    }
    let chosen = files.into_iter().zip(&splits).filter(|(_, own)| own.as_ref() == Some(&split));
    Ok((chosen.map(|((_, file), _)| file).collect(), Some(split)))
}
