//! The shell's arguments: each command's own options and operands.

use sengi_base::Result;

use super::context::Depth;
use super::outcome::Stop;

/// How a command is written.
pub struct Syntax {
    pub name: &'static str,
    /// Separated by spaces. `t=N` takes a value, and `p*` any letters after it.
    pub options: &'static str,
    /// `[X]` may be left out, and `X...` repeated.
    pub operands: &'static str,
}

/// One of a command's options, by its name.
enum Known {
    Flag(&'static str),
    WithValue(&'static str),
}

impl Syntax {
    /// The option that a word names, without its dash.
    fn option(&self, word: &str) -> Option<Known> {
        for option in self.options.split(' ') {
            if let Some((name, _)) = option.split_once('=') {
                if word == name {
                    return Some(Known::WithValue(name));
                }
            } else if let Some(name) = option.strip_suffix('*') {
                if word.starts_with(name) {
                    return Some(Known::Flag(name));
                }
            } else if word == option {
                return Some(Known::Flag(option));
            }
        }
        None
    }

    fn check_operand_count(&self, count: usize) -> Result<(), Stop> {
        let operands = || self.operands.split_whitespace();
        let least = operands()
            .filter(|operand| !operand.starts_with('['))
            .count();
        let most = if self.operands.contains("...") {
            usize::MAX
        } else {
            operands().count()
        };
        if count < least {
            let why = format!("Not enough arguments: expected {least} but got {count}");
            return Err(Stop::Misuse(why));
        }
        if count > most {
            let why = format!("Too many arguments: expected {most} but got {count}");
            return Err(Stop::Misuse(why));
        }
        Ok(())
    }

    pub fn usage(&self) -> String {
        let mut usage = format!("-{} ", self.name);
        for option in self.options.split_whitespace() {
            usage += &format!("[-{}] ", option.replace('=', " ").trim_end_matches('*'));
        }
        usage + self.operands
    }
}

pub struct Arguments {
    /// Names and values. A flag's value is the letters after it.
    options: Vec<(&'static str, String)>,
    pub operands: Vec<String>,
}

impl Arguments {
    /// After the first operand, a word that is not one of the command's options is an operand too.
    pub fn parse(syntax: &Syntax, words: &[String]) -> Result<Self, Stop> {
        let mut options = Vec::new();
        let mut operands = Vec::new();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            if word == "--" {
                operands.extend(words.cloned());
                break;
            }
            let Some(name) = word.strip_prefix('-').filter(|name| !name.is_empty()) else {
                operands.push(word.clone());
                continue;
            };
            match syntax.option(name) {
                Some(Known::Flag(flag)) => options.push((flag, name[flag.len()..].to_owned())),
                Some(Known::WithValue(name)) => {
                    let Some(value) = words.next() else {
                        return Err(Stop::Misuse(format!("{word} needs a value")));
                    };
                    options.push((name, value.clone()));
                }
                // The expression of `find` begins with a dash, and so may a mode.
                None if !operands.is_empty() || matches!(syntax.name, "find" | "chmod") => {
                    operands.push(word.clone())
                }
                None => return Err(Stop::Misuse(format!("Illegal option {word}"))),
            }
        }
        syntax.check_operand_count(operands.len())?;
        Ok(Self { options, operands })
    }

    pub fn with_flag(mut self, flag: &'static str) -> Self {
        self.options.push((flag, String::new()));
        self
    }

    pub fn has(&self, option: &str) -> bool {
        self.value(option).is_some()
    }

    pub fn value(&self, option: &str) -> Option<&str> {
        self.options
            .iter()
            .rev()
            .find(|(name, _)| *name == option)
            .map(|(_, value)| value.as_str())
    }

    /// How far the command goes, for those that take `-R`.
    pub fn depth(&self) -> Depth {
        if self.has("R") {
            Depth::Recursive
        } else {
            Depth::Named
        }
    }

    pub fn number(&self, option: &str) -> Result<Option<u64>, Stop> {
        self.value(option)
            .map(|text| number(&format!("-{option}"), text))
            .transpose()
    }

    /// Removes the last operand, of a command whose syntax requires one.
    pub fn take_last_operand(&mut self) -> String {
        self.operands.pop().expect("the operands have been counted")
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
