//! The shell's arguments: each command's own options and operands.

use sengi_base::Result;

use super::Stop;
use super::commands::Command;

pub struct Arguments {
    options: Vec<(String, String)>,
    pub operands: Vec<String>,
}

impl Arguments {
    /// After the first operand, a word that is not one of the command's options is an operand too.
    pub fn parse(command: &Command, words: &[String]) -> Result<Self, Stop> {
        let (mut parsed, mut words) = (
            Self {
                options: Vec::new(),
                operands: Vec::new(),
            },
            words.iter(),
        );
        while let Some(word) = words.next() {
            let Some(name) = word.strip_prefix('-').filter(|name| !name.is_empty()) else {
                parsed.operands.push(word.clone());
                continue;
            };
            match command.option(name) {
                _ if name == "-" => parsed.operands.extend(words.by_ref().cloned()),
                Some((name, takes_value)) => {
                    let value = if takes_value {
                        words.next().cloned()
                    } else {
                        Some(String::new())
                    };
                    parsed.options.push((
                        name.to_owned(),
                        value.ok_or_else(|| Stop::Misuse(format!("{word} needs a value")))?,
                    ));
                }
                None if !parsed.operands.is_empty() || command.name == "find" => {
                    parsed.operands.push(word.clone())
                }
                None => return Err(Stop::Misuse(format!("Illegal option {word}"))),
            }
        }
        let (count, (least, most)) = (parsed.operands.len(), command.operand_counts());
        match count {
            _ if count < least => Err(Stop::Misuse(format!(
                "Not enough arguments: expected {least} but got {count}"
            ))),
            _ if count > most => Err(Stop::Misuse(format!(
                "Too many arguments: expected {most} but got {count}"
            ))),
            _ => Ok(parsed),
        }
    }

    pub fn has(&self, option: &str) -> bool {
        self.value(option).is_some()
    }

    pub fn value(&self, option: &str) -> Option<&str> {
        self.options
            .iter()
            .rev()
            .find(|(name, _)| name == option)
            .map(|(_, value)| value.as_str())
    }

    pub fn number(&self, option: &str) -> Result<Option<u64>, Stop> {
        self.value(option)
            .map(|text| number(&format!("-{option}"), text))
            .transpose()
    }

    pub fn operands_or(&self, default: &str) -> Vec<String> {
        if self.operands.is_empty() {
            vec![default.to_owned()]
        } else {
            self.operands.clone()
        }
    }
}

pub fn number(role: &str, text: &str) -> Result<u64, Stop> {
    text.parse()
        .map_err(|_| Stop::Misuse(format!("{role} must be a number, not {text}")))
}
