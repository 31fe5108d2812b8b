//! The table of commands. A command's usage line is also what its arguments are checked against.

use super::options::Arguments;
use super::{
    Outcome, Shell, Stop, attributes, content, copies, find, listing, names, remove, space,
};

pub struct Command {
    pub name: &'static str,
    /// Separated by spaces. `t=N` takes a value, and `p*` any letters after it.
    options: &'static str,
    /// `[X]` may be left out, and `X...` repeated.
    operands: &'static str,
    about: &'static str,
    pub run: fn(&mut Shell, Arguments) -> Outcome,
}

const fn command(
    name: &'static str,
    options: &'static str,
    operands: &'static str,
    about: &'static str,
    run: fn(&mut Shell, Arguments) -> Outcome,
) -> Command {
    Command {
        name,
        options,
        operands,
        about,
        run,
    }
}

const UPLOAD: &str = "f p l d t=THREADS q=QUEUE";
const DOWNLOAD: &str = "f p crc ignoreCrc t=THREADS q=QUEUE";

#[rustfmt::skip]
static ALL: [Command; 34] = [
    command("appendToFile", "n", "LOCAL... FILE", "Add local files, or stdin for -, to the end of a file.",
        copies::append),
    command("cat", "ignoreCrc", "FILE...", "Print files.", content::cat),
    command("checksum", "v", "FILE...", "Print Hadoop's checksum of files; -v adds the block size.", content::checksum),
    command("chgrp", "R", "GROUP PATH...", "Change the group; -R goes through folders.", attributes::chgrp),
    command("chmod", "R", "MODE PATH...", "Change the mode, as in 640 or u+x,go-w.", attributes::chmod),
    command("chown", "R", "OWNER[:GROUP] PATH...", "Change the owner, the group or both.", attributes::chown),
    command("copyFromLocal", UPLOAD, "LOCAL... [TARGET]", "The same as -put.", copies::put),
    command("copyToLocal", DOWNLOAD, "PATH... [LOCAL]", "The same as -get.", copies::get),
    command("count", "q u h v x", "PATH...", "Count folders, files and bytes; -v adds a heading.", space::count),
    command("cp", "f p* d t=THREADS q=QUEUE", "PATH... TARGET", "Copy, with the options of -put.", copies::cp),
    command("df", "h", "[PATH...]", "Show the cluster's size and free space.", space::df),
    command("du", "s h v x", "[PATH...]", "Show bytes, and bytes with replicas, of each entry; -s sums.", space::du),
    command("expunge", "immediate", "", "Delete old trash checkpoints and make a new one; -immediate deletes all.",
        remove::expunge),
    command("find", "", "[PATH...] [EXPRESSION...]", "Search by -name and -iname, with -print or -print0.", find::find),
    command("get", DOWNLOAD, "PATH... [LOCAL]", "Copy to this machine, with the options of -put.", copies::get),
    command("getmerge", "nl skip-empty-file", "PATH... LOCAL", "Join files into one; -nl adds a newline to each.",
        copies::getmerge),
    command("head", "", "FILE", "Print the first 1024 bytes.", content::head),
    command("help", "", "[COMMAND...]", "Describe commands.", help),
    command("ls", "C d h q R t S r u", "[PATH...]",
        "List: -C paths only, -d folders as such, -R all below, -t by time, -S by size, -r reversed, -u access times.",
        listing::ls),
    command("mkdir", "p", "PATH...", "Make folders; -p makes parents and accepts what exists.", names::mkdir),
    command("moveFromLocal", UPLOAD, "LOCAL... [TARGET]", "As -put, and delete each source once it is stored.",
        copies::move_from_local),
    command("mv", "", "PATH... TARGET", "Rename, or move into a folder.", names::mv),
    command("put", UPLOAD, "LOCAL... [TARGET]",
        "Copy from this machine, or stdin for -: -f replaces, -p keeps times, owner and mode, -d writes in place.",
        copies::put),
    command("rm", "f r R skipTrash safely", "PATH...",
        "Delete, or with fs.trash.interval move to the trash: -r folders too, -f ignores what is missing.", remove::rm),
    command("rmdir", "-ignore-fail-on-non-empty", "FOLDER...", "Delete empty folders.", names::rmdir),
    command("setrep", "R w", "REPLICAS PATH...", "Set the replication of files; -w waits for it.", attributes::setrep),
    command("stat", "", "[FORMAT] PATH...", "Print %a %A %b %F %g %n %o %r %u %x %X %y or %Y.", listing::stat),
    command("tail", "f s=MILLISECONDS", "FILE", "Print the last 1024 bytes; -f goes on as it grows.", content::tail),
    command("test", "d e f s z w r", "PATH", "Exit 0 for a folder, any path, a file, bytes, none, or access.",
        listing::test),
    command("text", "ignoreCrc", "FILE...", "Print files, unpacking compressed ones.", content::text),
    command("touch", "a m c t=yyyyMMdd:HHmmss", "PATH...", "Set times, and without -c make what is missing.",
        attributes::touch),
    command("touchz", "", "FILE...", "Make empty files.", attributes::touchz),
    command("truncate", "w", "LENGTH FILE...", "Shorten files.", attributes::truncate),
    command("usage", "", "[COMMAND...]", "Show how commands are written.", usage),
];

pub fn find(name: &str) -> Option<&'static Command> {
    ALL.iter()
        .find(|command| command.name == name.strip_prefix('-').unwrap_or(name))
}

pub fn usages() -> impl Iterator<Item = String> {
    let heading = "Usage: sengi fs [--cluster HOST:PORT] [-D NAME=VALUE]... COMMAND".to_owned();
    [heading]
        .into_iter()
        .chain(ALL.iter().map(|command| format!("  {}", command.usage())))
}

impl Command {
    /// The option that a word names, and whether it takes a value.
    pub fn option(&self, word: &str) -> Option<(&'static str, bool)> {
        self.options.split(' ').find_map(|option| {
            match (option.split_once('='), option.strip_suffix('*')) {
                (Some((name, _)), _) => (name == word).then_some((name, true)),
                (_, Some(name)) => word.starts_with(name).then_some((name, false)),
                _ => (option == word).then_some((option, false)),
            }
        })
    }

    pub fn operand_counts(&self) -> (usize, usize) {
        let required = self
            .operands
            .split_whitespace()
            .filter(|operand| !operand.starts_with('['))
            .count();
        (
            required,
            if self.operands.contains("...") {
                usize::MAX
            } else {
                self.operands.split_whitespace().count()
            },
        )
    }

    pub fn usage(&self) -> String {
        let options = self
            .options
            .split_whitespace()
            .map(|it| format!("[-{}] ", it.replace('=', " ").trim_end_matches('*')));
        format!(
            "-{} {}{}",
            self.name,
            options.collect::<String>(),
            self.operands
        )
    }
}

fn named(arguments: &Arguments) -> Result<Vec<&'static Command>, Stop> {
    if arguments.operands.is_empty() {
        return Ok(ALL.iter().collect());
    }
    arguments
        .operands
        .iter()
        .map(|name| find(name).ok_or_else(|| Stop::Misuse(format!("{name}: Unknown command"))))
        .collect()
}

fn help(shell: &mut Shell, arguments: Arguments) -> Outcome {
    Ok(named(&arguments)?
        .iter()
        .try_for_each(|it| shell.say(format_args!("{}\n    {}", it.usage(), it.about)))?)
}

fn usage(shell: &mut Shell, arguments: Arguments) -> Outcome {
    Ok(named(&arguments)?
        .iter()
        .try_for_each(|it| shell.say(format_args!("Usage: sengi fs {}", it.usage())))?)
}
