//! TensorFlow's `WorkerService/RecvBuf`: a consumer pulls a buffer that a producer offers under a step and a key.
//!
//! Ranks on different hosts exchange their data this way. [`Server`] and [`Client`] also talk to TensorFlow itself.
//!
//! ```
//! use std::time::Duration;
//! use vulkhlo_comm::recvbuf::{Client, Options, RecvBufRequest, Server};
//!
//! let server = Server::bind("127.0.0.1:0".parse()?, "/job:worker/replica:0/task:0/device:CPU:0", &Options::default())?;
//! server.offer(7, "weights", vec![1, 2, 3])?;
//!
//! let request = RecvBufRequest {
//!     step_id: 7,
//!     buf_rendezvous_key: "weights".into(),
//!     num_bytes: 3,
//!     src_device: server.device().into(),
//!     src_incarnation: server.incarnation(),
//!     ..RecvBufRequest::default()
//! };
//! let client = Client::new(server.address(), &Options::default())?;
//! assert_eq!(client.pull(request, Duration::from_secs(60))?, [1, 2, 3]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod client;
pub(crate) mod link;
mod runtime;
mod server;
mod tls;
mod wire;

pub use client::Client;
pub use server::{Offer, Server};
pub use vulkhlo_proto::tensorflow::RecvBufRequest;

use crate::Tls;

/// Settings of a [`Server`] or a [`Client`].
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// A secret that callers must show. A server needs one to listen on anything but loopback. TensorFlow sends none.
    pub token: Option<String>,
    /// Encrypts the connection. It needs the `tls` feature.
    pub tls: Option<Tls>,
    /// Whether a client repeats a call whose connection broke. That is safe with our server, which keeps a response
    /// until it is acknowledged, and not with TensorFlow's.
    pub retry: bool,
}
