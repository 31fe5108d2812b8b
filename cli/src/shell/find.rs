//! `find`, with the few expressions that Hadoop's has.

use sengi_base::{Result, error};
use sengi_dfs::matches;

use super::context::{Depth, Shell};
use super::item::Item;
use super::options::Arguments;
use super::outcome::{Outcome, Stop};

enum Step {
    Name(String),
    /// The pattern is in lower case.
    AnyCaseName(String),
    Print(char),
}

fn parse(words: &[String]) -> Result<Vec<Step>, Stop> {
    let mut steps = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let mut pattern = || {
            words
                .next()
                .ok_or_else(|| Stop::Misuse(format!("{word} needs a pattern")))
        };
        match word.as_str() {
            "-a" | "-and" => {}
            "-name" => steps.push(Step::Name(pattern()?.clone())),
            "-iname" => steps.push(Step::AnyCaseName(pattern()?.to_lowercase())),
            "-print" => steps.push(Step::Print('\n')),
            "-print0" => steps.push(Step::Print('\0')),
            _ => {
                return Err(error!(InvalidInput, "Unexpected argument: {word}").into());
            }
        }
    }
    if !steps.iter().any(|step| matches!(step, Step::Print(_))) {
        steps.push(Step::Print('\n'));
    }
    Ok(steps)
}

pub fn find(shell: &mut Shell, mut arguments: Arguments) -> Outcome {
    let paths = arguments
        .operands
        .iter()
        .take_while(|word| !word.starts_with('-'))
        .count();
    let steps = parse(&arguments.operands.split_off(paths))?;
    shell.visit(
        &arguments.operands_or("."),
        Depth::Recursive,
        |shell, item| evaluate(shell, &steps, item),
    )?;
    Ok(())
}

/// Takes the steps in order, as far as the first test that fails.
fn evaluate(shell: &mut Shell, steps: &[Step], item: &Item) -> Result<()> {
    let name = item.status.name();
    for step in steps {
        let holds = match step {
            Step::Name(pattern) => matches(pattern, name)?,
            Step::AnyCaseName(pattern) => matches(pattern, &name.to_lowercase())?,
            Step::Print(end) => {
                shell.print(format_args!("{}{end}", item.shown))?;
                true
            }
        };
        if !holds {
            break;
        }
    }
    Ok(())
}
