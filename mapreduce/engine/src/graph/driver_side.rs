//! A graph, as its driver sees it.

use std::marker::PhantomData;
use std::sync::Arc;

use sengi_base::error;
use sengi_dfs::is_within;
use sengi_graph::{Name, Spawn};
use sengi_proto::jobs::SplitMeta;
use serde::Serialize;

use super::coordinator::Coordinator;
use super::functions::Functions;
use super::host::Host;
use super::reference::{Data, InputSplit, Ref, encode};
use super::spawner::{Sink, Spawner};
use crate::formats::describe_tree;
use crate::value::serialise;
use crate::{Driver, Input, Planner, Result};

/// The driver's own code for one graph.
pub type Work<'a> = Box<dyn FnOnce(&mut Graph) -> Result<()> + 'a>;

/// A graph of tasks while it runs, in [`Driver::graph`]. It is a [`Spawner`] too.
pub struct Graph<'a> {
    pub(super) driver: &'a mut Driver,
    pub(super) coordinator: &'a Coordinator,
    pub(super) functions: &'a Functions,
    pub(super) host: &'a Host,
    pub(super) output: &'a str,
    pub(super) slots: u32,
}

impl Graph<'_> {
    /// Has a result computed, and waits for it. Once a task has failed for good, so does every call.
    pub fn get<T: Data>(&mut self, reference: &Ref<T>) -> Result<Arc<T>> {
        self.coordinator.get(self.host, reference)
    }

    /// The same for several, which are computed side by side.
    pub fn get_all<T: Data>(&mut self, references: &[Ref<T>]) -> Result<Vec<Arc<T>>> {
        let names: Vec<Name> = references.iter().filter_map(Ref::name).collect();
        self.coordinator.step(|core| core.want(&names))?;
        references
            .iter()
            .map(|reference| self.get(reference))
            .collect()
    }

    /// Makes a reference of a value that is large, or that many tasks take. Each worker is sent it once.
    pub fn put<T: Data>(&mut self, value: &T) -> Result<Ref<T>> {
        self.put_as("value", value)
    }

    pub(super) fn put_as<T: Serialize>(&mut self, role: &str, value: &T) -> Result<Ref<T>> {
        let bytes = encode(value)?;
        self.host.check_size("the value", bytes.len() as u64)?;
        let name = Name::of(&[
            role.as_bytes(),
            std::any::type_name::<T>().as_bytes(),
            &bytes,
        ]);
        self.coordinator
            .step(|core| core.put(name, Arc::new(bytes.into())))?;
        Ok(Ref::named(name))
    }

    /// Cuts a file, a folder or a pattern into splits, as for a job. A task that takes one runs where its
    /// bytes lie.
    pub fn splits<I: Input>(&mut self, path: &str) -> Result<Vec<Ref<InputSplit<I>>>> {
        let path = self.driver.input_once(path)?;
        if is_within(&path, self.output) {
            return Err(error!(
                InvalidInput,
                "a graph cannot read {path}, which is in its own output"
            )
            .into());
        }
        let fs = self.driver.fs();
        let settings = self.driver.settings();
        let planner = Planner {
            fs,
            settings,
            paths: &[vec![path.clone()]],
        };
        let splits = I::splits(&planner)?;
        // A result that is kept is then not found again once the files have changed.
        let version = Name::of(&[
            std::any::type_name::<I>().as_bytes(),
            describe_tree(fs, &path)?.as_bytes(),
        ]);
        let mut references = Vec::new();
        for split in splits {
            let value = InputSplit::<I> {
                raw: serialise(&split.raw)?.into(),
                format: PhantomData,
            };
            let name = Name::of(&[version.to_string().as_bytes(), &value.raw]);
            let bytes = Arc::new(encode(&value)?.into());
            let (hosts, racks) = split.places.into_iter().unzip();
            let meta = SplitMeta {
                length: split.length,
                hosts,
                racks,
                ..SplitMeta::default()
            };
            self.coordinator
                .step(|core| core.put_split(name, bytes, meta))?;
            references.push(Ref::named(name));
        }
        Ok(references)
    }

    /// Frees these values. A task's result is computed again if it is needed after all. A value that was put
    /// is gone.
    pub fn release<T>(&mut self, references: &[Ref<T>]) -> Result<()> {
        let names: Vec<Name> = references.iter().filter_map(Ref::name).collect();
        Ok(self.coordinator.step(|core| core.release(&names))?)
    }

    /// How many tasks can run at once: the cluster's map slots at the graph's start, or with `--local` its
    /// threads. On a cluster no gang may be larger.
    pub fn slots(&self) -> usize {
        self.slots as usize
    }

    /// Runs the driver's code, and then closes the graph, even after a panic.
    pub(super) fn run(mut self, work: Work) -> Result<()> {
        work(&mut self)?;
        // The program may have ignored an error, and the output would then lack a part.
        Ok(self.coordinator.step(|core| core.check_health())?)
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        self.coordinator.close();
    }
}

impl Sink for Graph<'_> {
    fn functions(&self) -> &Functions {
        self.functions
    }

    fn add(&mut self, spawns: Vec<Spawn>) -> Result<()> {
        Ok(self.coordinator.step(|core| core.spawn(spawns))?)
    }
}

impl Spawner for Graph<'_> {}
