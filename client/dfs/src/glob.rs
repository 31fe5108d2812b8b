//! Hadoop's glob patterns: `*`, `?`, `[a-z]`, `[^a]`, `{a,b}` and a backslash to escape.

use std::ops::RangeInclusive;

use sengi_base::{ErrorKind, Result, fail};

use crate::backend::{Backend, Listing};
use crate::path;
use crate::status::FileStatus;

const ALTERNATIVE_LIMIT: usize = 10_000;

enum Token {
    Literal(char),
    AnyOne,
    AnyRun,
    Set {
        ranges: Vec<RangeInclusive<char>>,
        negated: bool,
    },
}

/// Braces have been expanded. A bracket that is never closed stands for itself.
fn tokenize(pattern: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut rest = pattern.chars();
    while let Some(next) = rest.next() {
        tokens.push(match next {
            '*' => Token::AnyRun,
            '?' => Token::AnyOne,
            '\\' => Token::Literal(rest.next().unwrap_or('\\')),
            '[' => match rest.as_str().split_once(']') {
                Some((members, after)) if !members.is_empty() => {
                    rest = after.chars();
                    parse_set(members)
                }
                _ => Token::Literal('['),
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
    let mut ranges = Vec::new();
    let mut rest = &members[..];
    loop {
        let (range, after) = match rest {
            [low, '-', high, after @ ..] => (*low..=*high, after),
            ['\\', single, after @ ..] | [single, after @ ..] => (*single..=*single, after),
            [] => break,
        };
        ranges.push(range);
        rest = after;
    }
    Token::Set {
        ranges,
        negated: text.starts_with(['^', '!']),
    }
}

/// Where matching goes on if the latest `*` has to take one more character.
struct Backtrack {
    token_after_run: usize,
    run_end: usize,
}

fn tokens_match(tokens: &[Token], name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    let mut token = 0;
    let mut at = 0;
    let mut backtrack = None;
    while let Some(&next) = name.get(at) {
        let fits = match tokens.get(token) {
            Some(Token::AnyRun) => {
                token += 1;
                backtrack = Some(Backtrack {
                    token_after_run: token,
                    run_end: at,
                });
                continue;
            }
            Some(Token::AnyOne) => true,
            Some(Token::Literal(literal)) => *literal == next,
            Some(Token::Set { ranges, negated }) => {
                ranges.iter().any(|range| range.contains(&next)) != *negated
            }
            None => false,
        };
        if fits {
            token += 1;
            at += 1;
        } else if let Some(backtrack) = &mut backtrack {
            backtrack.run_end += 1;
            token = backtrack.token_after_run;
            at = backtrack.run_end;
        } else {
            return false;
        }
    }
    tokens[token..]
        .iter()
        .all(|token| matches!(token, Token::AnyRun))
}

/// The start, commas and end of the first pair of braces to close.
fn innermost_braces(pattern: &str) -> Option<Vec<usize>> {
    let mut marks = Vec::new();
    let mut characters = pattern.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => {
                characters.next();
            }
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

/// All the patterns without braces that one stands for.
fn alternatives(pattern: &str) -> Result<Vec<String>> {
    let mut pending = vec![pattern.to_owned()];
    let mut plain = Vec::new();
    while let Some(next) = pending.pop() {
        match innermost_braces(&next) {
            Some(marks) => {
                let before = &next[..marks[0]];
                let after = &next[marks[marks.len() - 1] + 1..];
                for pair in marks.windows(2) {
                    let choice = &next[pair[0] + 1..pair[1]];
                    pending.push([before, choice, after].concat());
                }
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

/// What an absolute pattern names, in path order. If that is nothing, a file of that very name
/// counts.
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

/// A path that fits the pattern so far.
struct Candidate {
    path: String,
    /// Known if a listing gave the path. Otherwise nothing need exist there.
    status: Option<FileStatus>,
}

/// Follows a pattern without braces, one name at a time. Only a name with wildcards costs a
/// listing.
fn expand_plain(backend: &dyn Backend, pattern: &str) -> Result<Vec<FileStatus>> {
    let mut candidates = vec![Candidate {
        path: "/".to_owned(),
        status: None,
    }];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let tokens = tokenize(part);
        let literal = as_literal(&tokens);
        for folder in std::mem::take(&mut candidates) {
            if folder.status.is_some_and(|status| !status.is_directory) {
                continue;
            }
            if let Some(name) = &literal {
                candidates.push(Candidate {
                    path: path::join(&folder.path, name),
                    status: None,
                });
                continue;
            }
            let entries = match backend.list(&folder.path, Listing::Plain) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    continue;
                }
                entries => entries?,
            };
            for entry in entries {
                // The listing of a file is the file itself.
                if entry.path != folder.path && tokens_match(&tokens, entry.name()) {
                    candidates.push(Candidate {
                        path: entry.path.clone(),
                        status: Some(entry),
                    });
                }
            }
        }
    }
    let mut found = Vec::new();
    for candidate in candidates {
        match candidate.status {
            Some(status) => found.push(status),
            None => found.extend(backend.stat(&candidate.path)?),
        }
    }
    Ok(found)
}

/// The one name that the tokens match, if they hold no wildcard.
fn as_literal(tokens: &[Token]) -> Option<String> {
    let mut name = String::new();
    for token in tokens {
        let Token::Literal(character) = token else {
            return None;
        };
        name.push(*character);
    }
    Some(name)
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
