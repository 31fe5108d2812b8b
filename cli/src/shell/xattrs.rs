//! `getfattr` and `setfattr`.

use sengi_dfs::xattrs::{Encoding, decode};
use sengi_proto::xattrs::Xattr;

use super::context::{Depth, Shell};
use super::options::Arguments;
use super::outcome::{Outcome, Stop};

pub fn getfattr(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let encoding = arguments.value("e").unwrap_or("text");
    let Some(encoding) = Encoding::named(encoding) else {
        return Err(Stop::Misuse(format!(
            "Invalid/unsupported encoding option specified: {encoding}"
        )));
    };
    let wanted = match arguments.value("n") {
        _ if arguments.has("d") => None,
        Some(name) => Some(Xattr::named(name).map_err(Stop::Misuse)?.full_name()),
        None => {
            return Err(Stop::Misuse(
                "Must specify '-n name' or '-d' option".to_owned(),
            ));
        }
    };
    shell.visit(&arguments.operands, arguments.depth(), |shell, item| {
        shell.say(format_args!("# file: {}", item.shown))?;
        let values = match &wanted {
            Some(name) => [(name.clone(), item.fs.xattr(item.path(), name)?)].into(),
            None => item.fs.xattrs(item.path())?,
        };
        for (name, value) in values {
            if value.is_empty() {
                shell.say(name)?;
            } else {
                shell.say(format_args!("{name}={}", encoding.encode(&value)))?;
            }
        }
        Ok(())
    })?;
    Ok(())
}

pub fn setfattr(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let (name, value) = match (arguments.value("n"), arguments.value("x")) {
        (Some(name), None) => (
            name,
            Some(decode(arguments.value("v").unwrap_or_default())?),
        ),
        (None, Some(name)) => (name, None),
        _ => {
            return Err(Stop::Misuse(
                "Must specify either '-n name' or '-x name'".to_owned(),
            ));
        }
    };
    Xattr::named(name).map_err(Stop::Misuse)?;
    shell.visit(&arguments.operands, Depth::Named, |_, item| match &value {
        Some(value) => item.fs.set_xattr(item.path(), name, value),
        None => item.fs.remove_xattr(item.path(), name),
    })?;
    Ok(())
}
