//! How jobs read their input and write their output.

mod binary;
mod blocks;
mod both;
mod cached;
mod codec;
mod delimited;
mod files;
mod fixed;
mod input;
mod lines;
mod output;
mod packing;
mod planner;
mod split;
mod text;
mod whole;
mod words;

pub(crate) use blocks::{BlockCodec, BlockReader, BlockWriter};
pub use both::{Both, Either};
pub use cached::{Cached, Parse};
pub(crate) use cached::{forget_loop, is_any_kept};
pub use codec::Codec;
pub use files::FileSplit;
pub use fixed::FixedLengthInput;
pub(crate) use fixed::{read_fixed, split_fixed};
pub use input::Input;
pub use lines::Line;
pub(crate) use output::output_codec;
pub use output::{Output, RawOutput, Text, TextOutput};
pub(crate) use packing::{Pack, alone, pack};
pub use planner::Planner;
pub(crate) use planner::{describe_tree, local_threads};
pub use split::Split;
pub(crate) use text::LineRange;
pub use text::{KeyValueInput, NLineInput, TextInput};
pub use whole::WholeFileInput;
