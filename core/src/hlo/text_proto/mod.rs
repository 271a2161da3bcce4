//! The text format of protocol buffers. Both directions go through the binary format, guided by the schema.

mod parse;
mod print;

pub(super) use parse::encode;
pub(crate) use parse::is_text_proto;
pub use print::print_text_proto;
