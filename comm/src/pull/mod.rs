//! The bookkeeping of pulled buffers, without any I/O, so that the simulation runs the same code as the network.

pub(crate) mod table;
pub(crate) mod window;
