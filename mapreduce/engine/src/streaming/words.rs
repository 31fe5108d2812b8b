//! Cutting a command into words: POSIX quoting, with no shell and no expansion.

use sengi_base::{Result, fail};

/// A backslash is literal, except before a quote that it can escape.
pub fn split_words(command: &str) -> Result<Vec<String>> {
    let mut words = Vec::new();
    // Absent between words. Quotes can make a word that is empty.
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = command.chars().peekable();
    while let Some(character) = characters.next() {
        let can_be_escaped =
            |next: &char| matches!((quote, next), (None, '\'' | '"') | (Some('"'), '"'));
        match (character, quote) {
            (' ' | '\t' | '\n', None) => words.extend(word.take()),
            ('\'' | '"', None) => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            _ if Some(character) == quote => quote = None,
            ('\\', _) => word
                .get_or_insert_default()
                .push(characters.next_if(can_be_escaped).unwrap_or('\\')),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    if quote.is_some() || words.is_empty() {
        fail!(
            InvalidInput,
            "the command {command:?} is empty, or has a quote that is not closed"
        );
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_group_and_nothing_expands() {
        for (command, words) in [
            (
                r#"a"b c"d  '' $HOME * |"#,
                &["ab cd", "", "$HOME", "*", "|"][..],
            ),
            (r"sh -c 'echo '\''x'\'''", &["sh", "-c", "echo 'x'"]),
            (
                r#"grep \w+ "\t\"" 'a\'"#,
                &["grep", r"\w+", r#"\t""#, r"a\"],
            ),
        ] {
            assert_eq!(split_words(command).unwrap(), words);
        }
        assert!(split_words("a 'b").is_err() && split_words(" ").is_err());
    }
}
