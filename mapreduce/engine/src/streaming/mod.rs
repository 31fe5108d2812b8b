//! Hadoop Streaming: a job whose mapper, combiner and reducer are commands that read and write
//! lines.
//!
//! To the engine it is one more [`Job`], with bytes for keys and values. Its `map` and `reduce`
//! write each record to the command's stdin as a line, and take whatever lines have come back
//! meanwhile, which need not belong to that record. The rest come when stdin is closed, in
//! `finish_map` and `finish_reduce`. A line of stderr may set the task's status or add to a
//! counter.
//!
//! A job that names other Java classes than the few that are built in runs as a Java job instead.
//! Left out: `typedbytes` and `rawbytes`.

mod aggregate;
mod classes;
mod environment;
mod input;
mod job_output;
mod key_fields;
mod launch;
mod output;
mod pipe;
mod process;
mod rules;
mod words;

use std::sync::Arc;

use sengi_base::settings::{COMBINE_INPUT, NEW_API};
use sengi_base::text;
use sengi_dfs::Settings;
use serde::{Deserialize, Serialize};

use self::aggregate::Phase;
use self::input::{Format, StreamInput};
use self::job_output::{OutputFormat, StreamOutput};
use self::pipe::Pipe;
use self::rules::Rules;
use crate::sort::{Batch, Merge, RunCombiner, RunWriter, for_each_group};
use crate::{Combiner, Either, Emit, Input, Job, Result, Task, Values};

pub(crate) use self::environment::requested_variables;
pub use self::key_fields::KeyFields;
pub(crate) use self::words::split_words;

/// What a mapper, combiner or reducer is.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Step {
    #[default]
    Identity,
    Aggregate,
    Command(Vec<String>),
    /// One that only a Java job can run.
    Class(String),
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
            return Ok(Self::of_class(role, text).unwrap_or_else(|_| Self::Class(text.to_owned())));
        }
        Ok(Self::Command(words))
    }

    fn of_class(role: &str, class: &str) -> Result<Self> {
        let known: &[(&str, Self)] = if role == "mapper" {
            &[
                ("IdentityMapper", Self::Identity),
                ("Mapper", Self::Identity),
            ]
        } else {
            &[
                ("IdentityReducer", Self::Identity),
                ("Reducer", Self::Identity),
                ("ValueAggregatorReducer", Self::Aggregate),
                ("ValueAggregatorCombiner", Self::Aggregate),
            ]
        };
        Ok(classes::provided(role, class, known)?)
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
    let command = words.join(" ");
    let name = format!(
        "the {role} `{}`",
        text::one_line(&text::abridge(&command, 300))
    );
    Pipe::new(name, launch::launch(words, variables, task)?, task)
}

const NOT_STARTED: &str = "the task has not started";

impl Streaming {
    /// Says which of a job's classes is not built in, if any.
    pub fn class_not_provided(steps: &[Step; 3], settings: &Settings) -> Option<String> {
        for (role, step) in ["mapper", "combiner", "reducer"].into_iter().zip(steps) {
            if let Step::Class(name) = step {
                return Step::of_class(role, name)
                    .err()
                    .map(|error| error.to_string());
            }
        }
        let refusals = [
            Format::of(settings).err(),
            OutputFormat::of(settings).err(),
            rules::sorts_by_fields(settings).err(),
            rules::partitions_by_fields(settings).err(),
        ];
        refusals
            .into_iter()
            .flatten()
            .next()
            .map(|error| error.to_string())
    }

    /// Checks the job's settings, and adds those that follow from them.
    pub fn new(
        steps: [Step; 3],
        variables: Vec<(String, String)>,
        settings: &mut Settings,
    ) -> Result<Self> {
        if let Some(refusal) = Self::class_not_provided(&steps, settings) {
            return Err(refusal.into());
        }
        let [mapper, combiner, reducer] = steps;
        Rules::new(settings, mapper != Step::Identity)?;
        OutputFormat::of(settings)?;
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
        let (role, step) = if task.is_map() {
            ("mapper", &self.mapper)
        } else {
            ("reducer", &self.reducer)
        };
        let Step::Command(words) = step else {
            return Ok(None);
        };
        task.note_feeding_command();
        Ok(Some(start_command(role, words, &self.variables, task)?))
    }
}

impl Job for Streaming {
    const NAME: &'static str = "streaming";
    type Input = StreamInput;
    type Key = [u8];
    type Value = [u8];
    type Output = StreamOutput;

    fn start(&mut self, task: &Task) -> Result<()> {
        let rules = Rules::new(task.settings(), self.mapper != Step::Identity)?;
        self.running.context = Some((task.clone(), Arc::new(rules)));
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
        if rules.ignores_key
            && let Some(pipe) = pipe
        {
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
        // A mapper runs even if it has no input.
        if self.running.pipe.is_none() {
            self.running.pipe = self.start_own_command()?;
        }
        let Some(pipe) = self.running.pipe.take() else {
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
        out: &mut StreamOutput,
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
        let key = rules.original(key);
        let framing = &rules.reduce_output;
        if matches!(step, Step::Aggregate) {
            return aggregate::aggregate(key, values, Phase::Reduce, |report| {
                let pair = (aggregate::without_type(key), report);
                out.write(&rules.aggregate_output, pair)
            });
        }
        while let Some(value) = values.next_ref() {
            match pipe {
                Some(pipe) => pipe.send(&rules.reduce_input.join(key, value), |line| {
                    out.write(framing, framing.cut(line))
                })?,
                None => out.write(&rules.map_output, (key, value))?,
            }
        }
        Ok(())
    }

    fn finish_reduce(&mut self, out: &mut StreamOutput) -> Result<()> {
        let (task, rules) = self.running.context.clone().ok_or(NOT_STARTED)?;
        let framing = &rules.reduce_output;
        match self.running.pipe.take() {
            Some(pipe) => pipe.finish(|line| out.write(framing, framing.cut(line))),
            None if task.is_map() => Ok(()),
            // As in Hadoop, a reducer without input runs, and what it prints is dropped.
            None => match self.start_own_command()? {
                Some(pipe) => pipe.finish(|_| Ok(())),
                None => Ok(()),
            },
        }
    }
}

struct StreamCombiner(Streaming);

impl Combiner<[u8], [u8]> for StreamCombiner {
    fn for_runs(&self, _: &Task) -> Option<RunCombiner> {
        let Streaming {
            combiner,
            variables,
            running,
            ..
        } = self.0.clone();
        let (task, rules) = running.context?;
        match combiner {
            Step::Identity | Step::Class(_) => None,
            Step::Aggregate => Some(RunCombiner::by_key(task, move |key, values, run| {
                aggregate::aggregate(rules.original(key), values, Phase::Combine, |value| {
                    Ok(run.write(key, value)?)
                })
            })),
            Step::Command(words) => {
                let combiner = RunCombiner::new(move |merge: &mut Merge, run: &mut RunWriter| {
                    let pipe = start_command("combiner", &words, &variables, &task)?;
                    combine_through(pipe, &rules, &task, merge, run)
                });
                Some(combiner.only_on_spills())
            }
        }
    }
}

/// A command may change keys or their order, so its output is sorted again. That needs it in
/// memory, which is why it is never given a merge of spills.
fn combine_through(
    mut pipe: Pipe,
    rules: &Rules,
    task: &Task,
    merge: &mut Merge,
    run: &mut RunWriter,
) -> Result<()> {
    let mut combined = Batch::default();
    let mut scratch = Vec::new();
    let mut keep = |line: &[u8]| {
        let (key, value) = rules.combine_output.cut(line);
        combined.push(0, rules.sortable(key, &mut scratch), value);
        if combined.size() > u32::MAX as usize {
            return Err("the combiner wrote over 4 GiB at once".into());
        }
        Ok(())
    };
    let send_group = |key: &[u8], values: &mut Values<[u8]>| {
        while let Some(value) = values.next_ref() {
            let line = rules.reduce_input.join(rules.original(key), value);
            pipe.send(&line, &mut keep)?;
        }
        Ok(())
    };
    for_each_group(merge, task, |_| None, send_group)?;
    pipe.finish(keep)?;
    combined.sort();
    for (_, positions) in combined.partitions() {
        for position in positions {
            let (key, value) = combined.get(position);
            run.write(key, value)?;
        }
    }
    Ok(())
}
