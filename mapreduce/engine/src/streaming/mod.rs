//! Hadoop Streaming: a job whose mapper, combiner and reducer are commands that read and write lines.

mod aggregate;
mod classes;
mod input;
mod key_fields;
mod launch;
mod output;
mod pipe;
mod process;
mod rules;
mod words;

use std::sync::Arc;

use input::{Format, StreamInput};
pub use key_fields::KeyFields;
use pipe::Pipe;
use rules::Rules;
use sengi_base::settings::{COMBINE_INPUT, LAZY_OUTPUT, NEW_API};
use sengi_base::text;
use sengi_dfs::Settings;
use serde::{Deserialize, Serialize};

use crate::sort::{Batch, Merge, RunCombiner, RunWriter, for_each_group};
use crate::{Combiner, Either, Emit, Input, Job, Result, Task, TextOutput, Values};

/// What a mapper, combiner or reducer is.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Step {
    #[default]
    Identity,
    Aggregate,
    Command(Vec<String>),
}

impl Step {
    /// `shipped` gives the name in the task's folder of a word that is a shipped file.
    pub fn parse(role: &str, text: &str, shipped: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut words = words::split_words(text)?;
        if let Some(link) = shipped(&words[0]) {
            words[0] = link;
        } else if role != "mapper" && text.eq_ignore_ascii_case("aggregate") {
            return Ok(Self::Aggregate);
        } else if words.len() == 1 && (classes::is_class_name(text) || text.starts_with("Identity"))
        {
            let reducers = [
                ("IdentityReducer", false),
                ("Reducer", false),
                ("ValueAggregatorReducer", true),
                ("ValueAggregatorCombiner", true),
            ];
            let known = if role == "mapper" {
                &[("IdentityMapper", false), ("Mapper", false)][..]
            } else {
                &reducers
            };
            return Ok(if classes::provided(role, text, known)? {
                Self::Aggregate
            } else {
                Self::Identity
            });
        }
        Ok(Self::Command(words))
    }
}

/// What exists only while a task runs. A copy has no command of its own.
#[derive(Default)]
struct Running {
    context: Option<(Task, Arc<Rules>)>,
    pipe: Option<Pipe>,
    scratch: Vec<u8>,
}

impl Clone for Running {
    fn clone(&self) -> Self {
        Self {
            context: self.context.clone(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Streaming {
    mapper: Step,
    combiner: Step,
    reducer: Step,
    variables: Vec<(String, String)>,
    #[serde(skip)]
    running: Running,
}

fn start_command(
    role: &str,
    words: &[String],
    variables: &[(String, String)],
    task: &Task,
) -> Result<Pipe> {
    let name = format!(
        "the {role} `{}`",
        text::one_line(&text::abridge(&words.join(" "), 300))
    );
    Pipe::new(name, launch::launch(words, variables, task)?, task)
}

const NOT_STARTED: &str = "the task has not started";

/// Writes a pair of the job's output. `is_key_only` is that of the last command which it came from.
#[inline]
fn write_pair(
    rules: &Rules,
    is_key_only: bool,
    (key, value): (&[u8], &[u8]),
    out: &mut TextOutput,
) -> Result<()> {
    match (rules.writes_output, is_key_only) {
        (false, _) => Ok(()),
        (true, true) => out.write_line(key),
        (true, false) => out.write(key, value),
    }
}

impl Streaming {
    /// Checks the job's settings, and adds those that follow from them.
    pub fn new(
        [mapper, combiner, reducer]: [Step; 3],
        variables: Vec<(String, String)>,
        settings: &mut Settings,
    ) -> Result<Self> {
        if !Rules::new(settings, mapper != Step::Identity)?.writes_output {
            settings.set(LAZY_OUTPUT.name, true)?;
        }
        if Format::of(settings)? == Format::CombinedText {
            settings.set(COMBINE_INPUT.name, true)?;
        }
        settings.set(NEW_API.name, false)?;
        let combiner = if reducer == Step::Aggregate && combiner == Step::Identity {
            Step::Aggregate
        } else {
            combiner
        };
        Ok(Self {
            mapper,
            combiner,
            reducer,
            variables,
            running: Running::default(),
        })
    }

    /// A mapper starts only once its input is known, since that goes into its environment.
    #[cold]
    fn start_own_command(&self) -> Result<Option<Pipe>> {
        let (task, _) = self.running.context.as_ref().ok_or(NOT_STARTED)?;
        match if task.is_map() {
            ("mapper", &self.mapper)
        } else {
            ("reducer", &self.reducer)
        } {
            (role, Step::Command(words)) => {
                start_command(role, words, &self.variables, task).map(Some)
            }
            _ => Ok(None),
        }
    }
}

impl Job for Streaming {
    const NAME: &'static str = "streaming";
    type Input = StreamInput;
    type Key = [u8];
    type Value = [u8];
    type Output = TextOutput;

    fn start(&mut self, task: &Task) -> Result<()> {
        self.running.context = Some((
            task.clone(),
            Arc::new(Rules::new(task.settings(), self.mapper != Step::Identity)?),
        ));
        Ok(())
    }

    #[inline]
    fn map(
        &mut self,
        (key, value): <StreamInput as Input>::Record<'_>,
        out: &mut impl Emit<[u8], [u8]>,
    ) -> Result<()> {
        if self.running.pipe.is_none() && matches!(self.mapper, Step::Command(_)) {
            self.running.pipe = self.start_own_command()?;
        }
        let Running {
            context: Some((_, rules)),
            pipe,
            scratch,
        } = &mut self.running
        else {
            return Err(NOT_STARTED.into());
        };
        let mut emit = |(key, value): (&[u8], &[u8])| out.emit(rules.sortable(key, scratch), value);
        if let Some(pipe) = pipe.as_mut().filter(|_| rules.ignores_key) {
            return pipe.send(&[value, b"\n"], |line| emit(rules.map_output.cut(line)));
        }
        let mut digits = itoa::Buffer::new();
        let key = match key {
            Either::First(offset) => digits.format(offset).as_bytes(),
            Either::Second(key) => key,
        };
        match pipe {
            Some(pipe) => pipe.send(&rules.map_input.join(key, value), |line| {
                emit(rules.map_output.cut(line))
            }),
            None => emit((key, value)),
        }
    }

    fn finish_map(&mut self, out: &mut impl Emit<[u8], [u8]>) -> Result<()> {
        let Some(pipe) = self
            .running
            .pipe
            .take()
            .map_or_else(|| self.start_own_command(), |it| Ok(Some(it)))?
        else {
            return Ok(());
        };
        let Running {
            context: Some((_, rules)),
            scratch,
            ..
        } = &mut self.running
        else {
            return Err(NOT_STARTED.into());
        };
        pipe.finish(|line| {
            let (key, value) = rules.map_output.cut(line);
            out.emit(rules.sortable(key, scratch), value)
        })
    }

    fn combiner(&self) -> impl Combiner<[u8], [u8]> {
        StreamCombiner(self.clone())
    }

    #[inline]
    fn partition(&self, key: &[u8], reduces: u32) -> u32 {
        self.running
            .context
            .as_ref()
            .map_or(0, |(_, rules)| rules.partition(key, reduces))
    }

    #[inline]
    fn reduce(
        &mut self,
        key: &[u8],
        values: &mut Values<[u8]>,
        out: &mut TextOutput,
    ) -> Result<()> {
        let step = if values.task().is_map() {
            &Step::Identity
        } else {
            &self.reducer
        };
        if self.running.pipe.is_none() && matches!(step, Step::Command(_)) {
            self.running.pipe = self.start_own_command()?;
        }
        let Running {
            context: Some((_, rules)),
            pipe,
            ..
        } = &mut self.running
        else {
            return Err(NOT_STARTED.into());
        };
        let (key, framing) = (rules.original(key), &rules.reduce_output);
        if matches!(step, Step::Aggregate) {
            return aggregate::aggregate(key, values, true, |it| {
                write_pair(rules, false, (aggregate::without_type(key), it), out)
            });
        }
        while let Some(value) = values.next_ref() {
            match pipe {
                Some(pipe) => pipe.send(&rules.reduce_input.join(key, value), |line| {
                    write_pair(rules, framing.is_key_only, framing.cut(line), out)
                })?,
                None => write_pair(rules, rules.map_output.is_key_only, (key, value), out)?,
            }
        }
        Ok(())
    }

    fn finish_reduce(&mut self, out: &mut TextOutput) -> Result<()> {
        let (task, rules) = self.running.context.clone().ok_or(NOT_STARTED)?;
        let framing = &rules.reduce_output;
        match self.running.pipe.take() {
            Some(pipe) => {
                pipe.finish(|line| write_pair(&rules, framing.is_key_only, framing.cut(line), out))
            }
            None if task.is_map() => Ok(()),
            // As in Hadoop, a reducer without input runs, and what it prints is dropped.
            None => self
                .start_own_command()?
                .map_or(Ok(()), |pipe| pipe.finish(|_| Ok(()))),
        }
    }
}

struct StreamCombiner(Streaming);

impl Combiner<[u8], [u8]> for StreamCombiner {
    fn for_runs(&self, _: &Task) -> Option<RunCombiner> {
        let (
            Streaming {
                combiner,
                variables,
                running,
                ..
            },
            mut scratch,
        ) = (self.0.clone(), Vec::new());
        let (task, rules) = running.context?;
        let words = match combiner {
            Step::Identity => return None,
            Step::Command(words) => words,
            Step::Aggregate => {
                return Some(RunCombiner::new(
                    move |merge: &mut Merge, run: &mut RunWriter| {
                        for_each_group(
                            merge,
                            &task,
                            |_| None,
                            |key, values| {
                                aggregate::aggregate(rules.original(key), values, false, |value| {
                                    Ok(run.write(key, value)?)
                                })
                            },
                        )
                    },
                ));
            }
        };
        // A command may change keys or their order, so its output is sorted again. That needs it in memory, and
        // so it is given one spill at a time and never their merge.
        let mut combiner = RunCombiner::new(move |merge: &mut Merge, run: &mut RunWriter| {
            let (mut pipe, mut combined) = (
                start_command("combiner", &words, &variables, &task)?,
                Batch::default(),
            );
            let mut keep = |line: &[u8]| {
                let (key, value) = rules.combine_output.cut(line);
                combined.push(0, rules.sortable(key, &mut scratch), value);
                if combined.size() > u32::MAX as usize {
                    Err("the combiner wrote over 4 GiB at once".into())
                } else {
                    Ok(())
                }
            };
            for_each_group(
                merge,
                &task,
                |_| None,
                |key, values: &mut Values<[u8]>| {
                    while let Some(value) = values.next_ref() {
                        pipe.send(
                            &rules.reduce_input.join(rules.original(key), value),
                            &mut keep,
                        )?;
                    }
                    Ok(())
                },
            )?;
            pipe.finish(keep)?;
            combined.sort();
            let mut records = combined
                .partitions()
                .flat_map(|(_, positions)| positions)
                .map(|it| combined.get(it));
            Ok(records.try_for_each(|(key, value)| run.write(key, value))?)
        });
        combiner.merges = false;
        Some(combiner)
    }
}
