//! The table of commands. A command's usage line is also what its arguments are checked against.

use super::context::Shell;
use super::options::{Arguments, Syntax};
use super::outcome::{Outcome, Stop};
use super::{
    acls, attributes, content, copies, find, listing, names, remove, snapshots, space, xattrs,
};
use crate::terminal;

pub struct Command {
    pub syntax: Syntax,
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
        syntax: Syntax {
            name,
            options,
            operands,
        },
        about,
        run,
    }
}

const UPLOAD: &str = "f p l d t=THREADS q=QUEUE";
const DOWNLOAD: &str = "f p crc ignoreCrc t=THREADS q=QUEUE";

#[rustfmt::skip]
static ALL: [Command; 45] = [
    command("appendToFile", "n", "LOCAL... FILE", "Add local files, or stdin for -, to the end of a file.",
        copies::append),
    command("cat", "ignoreCrc", "FILE...", "Print files.", content::cat),
    command("checksum", "v", "FILE...", "Print Hadoop's checksum of files; -v adds the block size.", content::checksum),
    command("chgrp", "R", "GROUP PATH...", "Change the group; -R goes through folders.", attributes::chgrp),
    command("chmod", "R", "MODE PATH...", "Change the mode, as in 640 or u+x,go-w.", attributes::chmod),
    command("chown", "R", "OWNER[:GROUP] PATH...", "Change the owner, the group or both.", attributes::chown),
    command("concat", "", "TARGET FILE...", "Move the blocks of files in its folder to the end of a file.",
        names::concat),
    command("copyFromLocal", UPLOAD, "LOCAL... [TARGET]", "The same as -put.", copies::put),
    command("copyToLocal", DOWNLOAD, "PATH... [LOCAL]", "The same as -get.", copies::get),
    command("count", "q u h v x", "PATH...",
        "Count folders, files and bytes: -q adds quotas, -u shows only those, -x leaves out snapshots.", space::count),
    command("cp", "f p* d t=THREADS q=QUEUE", "PATH... TARGET",
        "Copy, with the options of -put. -p keeps ACLs and attributes too, and -p[topax] only some.", copies::cp),
    command("createSnapshot", "", "FOLDER [NAME]", "Make a snapshot, which is read at FOLDER/.snapshot/NAME.",
        snapshots::create),
    command("deleteSnapshot", "", "FOLDER NAME", "Delete a snapshot.", snapshots::delete),
    command("df", "h", "[PATH...]", "Show the cluster's size and free space.", space::df),
    command("du", "s h v x", "[PATH...]", "Show bytes, and bytes with replicas, of each entry; -s sums.", space::du),
    command("dus", "h v x", "[PATH...]", "The old name of -du -s.",
        |shell, arguments| space::du(shell, deprecated("dus", "du", "s", arguments))),
    command("expunge", "immediate", "", "Delete old trash checkpoints and make a new one; -immediate deletes all.",
        remove::expunge),
    command("find", "", "[PATH...] [EXPRESSION...]", "Search by -name and -iname, with -print or -print0.", find::find),
    command("get", DOWNLOAD, "PATH... [LOCAL]", "Copy to this machine, with the options of -put.", copies::get),
    command("getfacl", "R", "PATH", "Show the ACL.", acls::getfacl),
    command("getfattr", "R d n=NAME e=text|hex|base64", "PATH", "Show one extended attribute, or with -d all.",
        xattrs::getfattr),
    command("getmerge", "nl skip-empty-file", "PATH... LOCAL", "Join files into one; -nl adds a newline to each.",
        copies::getmerge),
    command("head", "", "FILE", "Print the first 1024 bytes.", content::head),
    command("help", "", "[COMMAND...]", "Describe commands.", help),
    command("ls", "C d h q R t S r u", "[PATH...]",
        "List: -C paths only, -d folders as such, -R all below, -t by time, -S by size, -r reversed, -u access times.",
        listing::ls),
    command("lsr", "C d h q t S r u", "[PATH...]", "The old name of -ls -R.",
        |shell, arguments| listing::ls(shell, deprecated("lsr", "ls", "R", arguments))),
    command("mkdir", "p", "PATH...", "Make folders; -p makes parents and accepts what exists.", names::mkdir),
    command("moveFromLocal", UPLOAD, "LOCAL... [TARGET]", "As -put, and delete each source once it is stored.",
        copies::move_from_local),
    command("mv", "", "PATH... TARGET", "Rename, or move into a folder.", names::mv),
    command("put", UPLOAD, "LOCAL... [TARGET]",
        "Copy from this machine, or stdin for -: -f replaces, -p keeps times, owner and mode, -d writes in place.",
        copies::put),
    command("renameSnapshot", "", "FOLDER OLD NEW", "Rename a snapshot.", snapshots::rename),
    command("rm", "f r R skipTrash safely", "PATH...",
        "Delete, or with fs.trash.interval move to the trash: -r folders too, -f ignores what is missing.", remove::rm),
    command("rmdir", "-ignore-fail-on-non-empty", "FOLDER...", "Delete empty folders.", names::rmdir),
    command("rmr", "f skipTrash safely", "PATH...", "The old name of -rm -r.",
        |shell, arguments| remove::rm(shell, deprecated("rmr", "rm", "r", arguments))),
    command("setfacl", "R m x -set b k", "[ENTRIES] PATH",
        "Change the ACL: -m adds entries such as user:ann:rw-, -x removes some, -b all, and -k the default ones.",
        acls::setfacl),
    command("setfattr", "n=NAME v=VALUE x=NAME", "PATH", "Set an extended attribute, or with -x remove one.",
        xattrs::setfattr),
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

/// The arguments of an old command as those of the one that has replaced it.
fn deprecated(old: &str, new: &str, flag: &'static str, arguments: Arguments) -> Arguments {
    terminal::note(&format!(
        "{old}: DEPRECATED: Please use '{new} -{flag}' instead."
    ));
    arguments.with_flag(flag)
}

/// What to do in place of a command that only Hadoop has.
pub fn substitute(name: &str) -> Option<&'static str> {
    match name {
        "-moveToLocal" => Some("use -get, and then -rm"),
        _ => None,
    }
}

pub fn find(name: &str) -> Option<&'static Command> {
    let name = name.strip_prefix('-').unwrap_or(name);
    ALL.iter().find(|command| command.syntax.name == name)
}

pub fn usages() -> Vec<String> {
    let heading = "Usage: sengi fs [--cluster HOST:PORT] [-D NAME=VALUE]... COMMAND";
    let mut lines = vec![heading.to_owned()];
    for command in &ALL {
        lines.push(format!("  {}", command.syntax.usage()));
    }
    lines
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
    for command in named(&arguments)? {
        shell.say(format_args!(
            "{}\n    {}",
            command.syntax.usage(),
            command.about
        ))?;
    }
    Ok(())
}

fn usage(shell: &mut Shell, arguments: Arguments) -> Outcome {
    for command in named(&arguments)? {
        shell.say(format_args!("Usage: sengi fs {}", command.syntax.usage()))?;
    }
    Ok(())
}
