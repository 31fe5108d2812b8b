//! Hadoop's glob patterns: `*`, `?`, `[a-z]`, `[^a]`, `{a,b}` and a backslash to escape.

use sengi_base::{ErrorKind, Result, fail};

use crate::backend::Backend;
use crate::{FileStatus, path};

const ALTERNATIVE_LIMIT: usize = 10_000;

enum Token {
    Literal(char),
    AnyOne,
    AnyRun,
    Set {
        ranges: Vec<(char, char)>,
        negated: bool,
    },
}

/// Braces have been expanded. A bracket that is never closed stands for itself.
fn tokenize(pattern: &str) -> Vec<Token> {
    let (mut tokens, mut rest) = (Vec::new(), pattern.chars());
    while let Some(next) = rest.next() {
        tokens.push(match next {
            '*' => Token::AnyRun,
            '?' => Token::AnyOne,
            '\\' => Token::Literal(rest.next().unwrap_or('\\')),
            '[' => match rest
                .as_str()
                .split_once(']')
                .filter(|(members, _)| !members.is_empty())
            {
                Some((members, after)) => {
                    rest = after.chars();
                    parse_set(members)
                }
                None => Token::Literal('['),
            },
            literal => Token::Literal(literal),
        });
    }
    tokens
}

fn parse_set(text: &str) -> Token {
    let members: Vec<char> = text
        .strip_prefix(['^', '!'])
        .unwrap_or(text)
        .chars()
        .collect();
    let (mut ranges, mut rest) = (Vec::new(), &members[..]);
    loop {
        let (range, after) = match rest {
            [low, '-', high, after @ ..] => ((*low, *high), after),
            ['\\', single, after @ ..] | [single, after @ ..] => ((*single, *single), after),
            [] => {
                return Token::Set {
                    ranges,
                    negated: text.starts_with(['^', '!']),
                };
            }
        };
        ranges.push(range);
        rest = after;
    }
}

fn tokens_match(tokens: &[Token], name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    let (mut token, mut at, mut last_run) = (0, 0, None);
    while let Some(&next) = name.get(at) {
        let fits = match tokens.get(token) {
            Some(Token::AnyRun) => {
                token += 1;
                last_run = Some((token, at));
                continue;
            }
            Some(Token::AnyOne) => true,
            Some(Token::Literal(literal)) => *literal == next,
            Some(Token::Set { ranges, negated }) => {
                ranges.iter().any(|it| (it.0..=it.1).contains(&next)) != *negated
            }
            None => false,
        };
        match (fits, &mut last_run) {
            (true, _) => (token, at) = (token + 1, at + 1),
            (false, Some((after_run, run_end))) => {
                *run_end += 1;
                (token, at) = (*after_run, *run_end);
            }
            (false, None) => return false,
        }
    }
    tokens[token..]
        .iter()
        .all(|token| matches!(token, Token::AnyRun))
}

/// The start, commas and end of the first pair of braces to close.
fn innermost_braces(pattern: &str) -> Option<Vec<usize>> {
    let (mut marks, mut characters) = (Vec::new(), pattern.char_indices());
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '{' => marks = vec![index],
            ',' | '}' if !marks.is_empty() => {
                marks.push(index);
                if character == '}' {
                    return Some(marks);
                }
            }
            _ => {}
        }
    }
    None
}

fn alternatives(pattern: &str) -> Result<Vec<String>> {
    let (mut pending, mut plain) = (vec![pattern.to_owned()], Vec::new());
    while let Some(next) = pending.pop() {
        match innermost_braces(&next) {
            Some(marks) => {
                let (before, after) = (&next[..marks[0]], &next[marks[marks.len() - 1] + 1..]);
                pending.extend(
                    marks
                        .windows(2)
                        .map(|pair| [before, &next[pair[0] + 1..pair[1]], after].concat()),
                );
            }
            None => plain.push(next),
        }
        if plain.len() + pending.len() > ALTERNATIVE_LIMIT {
            fail!(
                InvalidInput,
                "a pattern may spell out at most {ALTERNATIVE_LIMIT} alternatives"
            );
        }
    }
    Ok(plain)
}

/// Whether one name fits a pattern.
pub fn matches(pattern: &str, name: &str) -> Result<bool> {
    Ok(alternatives(pattern)?
        .iter()
        .any(|plain| tokens_match(&tokenize(plain), name)))
}

/// What an absolute pattern names, in path order. If that is nothing, a file of that very name counts.
pub fn expand(backend: &dyn Backend, pattern: &str) -> Result<Vec<FileStatus>> {
    let mut found = Vec::new();
    if pattern.contains(['*', '?', '[', '{', '\\']) {
        for plain in alternatives(pattern)? {
            found.extend(expand_plain(backend, &plain)?);
        }
    }
    if found.is_empty() {
        found.extend(backend.stat(pattern)?);
    }
    found.sort_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
    found.dedup_by(|a, b| a.path == b.path);
    Ok(found)
}

fn expand_plain(backend: &dyn Backend, pattern: &str) -> Result<Vec<FileStatus>> {
    let mut reached: Vec<(String, Option<FileStatus>)> = vec![("/".to_owned(), None)];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let tokens = tokenize(part);
        let literal = tokens.iter().map(|token| {
            if let Token::Literal(it) = token {
                Some(*it)
            } else {
                None
            }
        });
        let literal: Option<String> = literal.collect();
        let folders = reached
            .into_iter()
            .filter(|(_, status)| status.as_ref().is_none_or(|it| it.is_directory));
        reached = Vec::new();
        for (folder, _) in folders {
            if let Some(name) = &literal {
                reached.push((path::join(&folder, name), None));
                continue;
            }
            let entries = match backend.list(&folder, false) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    continue;
                }
                entries => entries?,
            };
            let fitting = entries
                .into_iter()
                .filter(|entry| entry.path != folder && tokens_match(&tokens, entry.name()));
            reached.extend(fitting.map(|entry| (entry.path.clone(), Some(entry))));
        }
    }
    let statuses = reached
        .into_iter()
        .map(|(path, status)| status.map_or_else(|| backend.stat(&path), |it| Ok(Some(it))));
    statuses.filter_map(Result::transpose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_follow_hadoops_rules() {
        for (pattern, fitting, unfitting) in [
            ("part-*", "part-", "par"),
            ("*a*b", "xaybab", "xayba"),
            ("?é", "日é", "é"),
            ("[a-c]x", "bx", "dx"),
            ("[^a]", "b", "a"),
            ("{a,b{c,d}}e", "bde", "be"),
            (r"a\*", "a*", "ab"),
            ("a[", "a[", "a"),
        ] {
            assert!(matches(pattern, fitting).unwrap(), "{pattern} {fitting}");
            assert!(
                !matches(pattern, unfitting).unwrap(),
                "{pattern} {unfitting}"
            );
        }
    }

    #[test]
    fn a_pattern_that_spells_out_too_much_is_refused() {
        assert_eq!(
            matches(&"{a,b}".repeat(40), "a").unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}
