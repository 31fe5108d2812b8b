//! Running on local files through a cluster: inputs are copied in, and outputs back.

use sengi_base::{Context, ErrorKind, Result, tolerating};
use sengi_dfs::{
    Copier, FileSystem, JobHandle, Settings, guarding, is_within, parent, private_folder,
    unfinished_name,
};

use crate::commit::move_to_output;

#[derive(Clone)]
pub struct Mirror {
    local: FileSystem,
    cluster: FileSystem,
    /// What comes before a local path to give its place on the cluster.
    root: String,
    /// Local paths, each with the settings of its job.
    outputs: Vec<(String, Settings)>,
}

impl Mirror {
    /// For a private cluster, on which files have the same absolute paths.
    pub fn whole(cluster: FileSystem) -> Result<Self> {
        Ok(Self {
            local: FileSystem::local()?,
            cluster,
            root: String::new(),
            outputs: Vec::new(),
        })
    }

    /// For a shared cluster, on which files go into a folder that nobody else can enter.
    pub fn in_own_folder(cluster: FileSystem) -> Result<Self> {
        let root = private_folder(&cluster, "local-files")?;
        Ok(Self {
            root,
            ..Self::whole(cluster)?
        })
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    fn on_cluster(&self, local_path: &str) -> String {
        format!("{}{local_path}", self.root)
    }

    /// Deletes the copies on a shared cluster.
    pub fn clear(&self) -> Result<()> {
        if self.root.is_empty() {
            return Ok(());
        }
        tolerating(ErrorKind::NotFound, self.cluster.remove_all(&self.root))
    }

    /// For an interrupted program, whose jobs' outputs nobody would copy back.
    pub fn abandon(&self, jobs: &[JobHandle]) {
        // The program is ending, so nothing more can be done about a failure.
        for job in jobs {
            let _ = job.kill();
        }
        let _ = self.clear();
    }

    pub fn local(&self) -> &FileSystem {
        &self.local
    }

    /// Names a local path for [`Self::copy_outputs_back`], and returns its place on the cluster.
    pub fn add_output(&mut self, path: String, settings: &Settings) -> String {
        let place = self.on_cluster(&path);
        self.outputs.retain(|(other, _)| *other != path);
        self.outputs.push((path, settings.clone()));
        place
    }

    /// Deletes what [`Self::copy_in`] has made of a pattern, apart from jobs' outputs.
    pub fn remove_copies(&self, pattern: &str) -> Result<()> {
        let place = self.on_cluster(&self.local.resolve(pattern)?);
        for copy in self.cluster.glob(&place)? {
            let overlaps = |(output, _): &(String, Settings)| {
                let output = self.on_cluster(output);
                is_within(&copy.path, &output) || is_within(&output, &copy.path)
            };
            if !self.outputs.iter().any(overlaps) {
                self.cluster.remove_all(&copy.path)?;
            }
        }
        Ok(())
    }

    /// A pattern that matches nothing is left for the job to refuse.
    pub fn copy_in(&mut self, pattern: &str) -> Result<String> {
        let mut sources = Vec::new();
        for source in self.local.glob(pattern)? {
            let place = self.on_cluster(&source.path);
            // What a job has written there is newer than what it is to replace.
            let is_output = self
                .outputs
                .iter()
                .any(|(it, _)| is_within(&source.path, it));
            if is_output && self.cluster.find(&place)?.is_some() {
                continue;
            }
            self.cluster.create_dir_all(parent(&place))?;
            sources.push((source, place));
        }
        let copier = Copier {
            overwrite: true,
            direct: true,
            ..Copier::new(&self.local, &self.cluster)
        };
        let errors = copier.run(copier.plan(sources));
        match errors.into_iter().next() {
            Some(error) => Err(error),
            None => Ok(self.on_cluster(&self.local.resolve(pattern)?)),
        }
    }

    /// An output appears under its name only when all of it is there.
    pub fn copy_outputs_back(&self) -> Result<()> {
        for (output, settings) in &self.outputs {
            let Some(folder) = self.cluster.find(&self.on_cluster(output))? else {
                continue;
            };
            let temporary = unfinished_name(output);
            let copier = Copier {
                direct: true,
                ..Copier::new(&self.cluster, &self.local)
            };
            let copied = guarding(&self.local, &temporary, || {
                copier.copy(folder, &temporary)?;
                move_to_output(&self.local, &temporary, output, settings)
            });
            if self.root.is_empty() {
                copied?;
            } else {
                copied.context(format!(
                    "the output stays on the cluster, in {}",
                    self.on_cluster(output)
                ))?;
            }
        }
        Ok(())
    }
}
