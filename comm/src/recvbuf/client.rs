//! The consumer's side.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use http::uri::PathAndQuery;
use prost::Message;
use prost::bytes::Bytes;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;
use vulkhlo_proto::tensorflow::{MarkRecvFinishedRequest, MarkRecvFinishedResponse};

use super::runtime::Runtime;
use super::wire::{self, Response};
use super::{Options, RecvBufRequest, tls};
use crate::{Error, ErrorKind, Result};

/// How long calls may keep failing before the server counts as gone.
const RETRY_FOR: Duration = Duration::from_secs(3);

/// Pulls buffers from one server, ours or TensorFlow's.
pub struct Client {
    address: SocketAddr,
    connection: Connection,
    runtime: Runtime,
}

impl Client {
    /// It connects on the first pull.
    pub fn new(address: SocketAddr, options: &Options) -> Result<Self> {
        let runtime = Runtime::start()?;
        Ok(Self { address, connection: Connection::new(address, options, &runtime)?, runtime })
    }

    /// Waits for the buffer, checks that it has `num_bytes`, and acknowledges it if the server asks.
    ///
    /// `request_id` should be random. With 0, the call is never repeated.
    pub fn pull(&self, request: RecvBufRequest, timeout: Duration) -> Result<Vec<u8>> {
        let what = format!("{:?} of step {} from {}", request.buf_rendezvous_key, request.step_id, self.address);
        let (connection, (sender, receiver)) = (self.connection.clone(), mpsc::channel());
        let task = self.runtime.handle.spawn(async move {
            let pulled = connection.pull(&request).await;
            if pulled.as_ref().is_ok_and(|pulled| pulled.needs_acknowledgement) {
                // The buffer is here; a server that misses the acknowledgement only keeps its copy for longer.
                let _ = connection.acknowledge(request.request_id, true).await;
            }
            let _ = sender.send(pulled);
        });
        let late = || Status::deadline_exceeded(format!("it was not offered within {} s", timeout.as_secs_f64()));
        let outcome = receiver.recv_timeout(timeout).unwrap_or_else(|_| Err(late()));
        task.abort();
        outcome.map(|pulled| pulled.bytes.into()).map_err(|status| {
            let kind = match status.code() {
                Code::DeadlineExceeded => ErrorKind::Timeout,
                _ if is_broken_connection(&status) => ErrorKind::System,
                _ => ErrorKind::Refused,
            };
            Error::new(kind, format!("cannot pull {what}: {} ({:?})", describe(&status), status.code()))
        })
    }
}

pub(super) struct Pulled {
    pub bytes: Bytes,
    pub needs_acknowledgement: bool,
}

#[derive(Clone)]
pub(super) struct Connection {
    channel: Channel,
    credential: Option<AsciiMetadataValue>,
    retry: bool,
}

impl Connection {
    pub fn new(address: SocketAddr, options: &Options, runtime: &Runtime) -> Result<Self> {
        let scheme = if options.tls.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(|error| Error::cannot(format!("connect to {address}"), error))?
            .connect_timeout(Duration::from_secs(10))
            .tcp_keepalive(Some(Duration::from_secs(10)))
            .max_frame_size(wire::HTTP_FRAME_BYTES)
            .initial_stream_window_size(wire::HTTP_WINDOW_BYTES)
            .initial_connection_window_size(wire::HTTP_WINDOW_BYTES);
        if let Some(tls) = &options.tls {
            endpoint = tls::secure_client(endpoint, tls, address.ip())?;
        }
        let credential = options.token.as_deref().and_then(|token| wire::credential(token).parse().ok());
        let _entered = runtime.handle.enter();
        Ok(Self { channel: endpoint.connect_lazy(), credential, retry: options.retry })
    }

    pub async fn pull(&self, request: &RecvBufRequest) -> Result<Pulled, Status> {
        let expected = usize::try_from(request.num_bytes).unwrap_or(0);
        // Room for the framing of chunks as small as 256 bytes. TensorFlow's have 4096.
        let limit = expected.saturating_add(expected / 64 + (64 << 10));
        let response: Response = self.call(wire::RECV_BUF, request, limit, request.request_id != 0).await?;
        let payload =
            response.transport_options.filter(|payload| payload.type_url == wire::PAYLOAD_TYPE && !response.is_dead);
        let payload = payload.ok_or_else(|| Status::data_loss("the response holds no buffer"))?;
        let bytes = match payload.value.unwrap_or_default().tensor_content.as_slice() {
            [whole] => whole.clone(),
            chunks => chunks.concat().into(),
        };
        if bytes.len() as i64 != request.num_bytes {
            let sizes =
                format!("the consumer expects {} bytes, but the producer sent {}", request.num_bytes, bytes.len());
            return Err(Status::data_loss(sizes));
        }
        Ok(Pulled { bytes, needs_acknowledgement: response.require_ack })
    }

    pub async fn acknowledge(&self, request_id: i64, insist: bool) -> Result<MarkRecvFinishedResponse, Status> {
        self.call(wire::MARK_RECV_FINISHED, &MarkRecvFinishedRequest { request_id }, wire::MAX_REQUEST_BYTES, insist)
            .await
    }

    async fn call<In, Out>(
        &self,
        path: &'static str,
        message: &In,
        limit: usize,
        repeatable: bool,
    ) -> Result<Out, Status>
    where
        In: Message + Clone + 'static,
        Out: Message + Default + 'static,
    {
        let mut failing_for = Duration::ZERO;
        loop {
            let start = Instant::now();
            match self.call_once(path, message.clone(), limit).await {
                Err(status) if self.retry && repeatable && is_broken_connection(&status) && failing_for < RETRY_FOR => {
                }
                outcome => return outcome,
            }
            tokio::time::sleep(failing_for / 4 + Duration::from_millis(5)).await;
            // A call may wait long for its offer before it breaks. That counts as one failure, not as a long one.
            failing_for += start.elapsed().min(RETRY_FOR / 3);
        }
    }

    async fn call_once<In, Out>(&self, path: &'static str, message: In, limit: usize) -> Result<Out, Status>
    where
        In: Message + 'static,
        Out: Message + Default + 'static,
    {
        let mut request = tonic::Request::new(message);
        if let Some(credential) = &self.credential {
            request.metadata_mut().insert(wire::TOKEN_HEADER, credential.clone());
        }
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(limit);
        grpc.ready().await.map_err(|error| Status::unavailable(with_causes(&error)))?;
        Ok(grpc.unary(request, PathAndQuery::from_static(path), ProstCodec::default()).await?.into_inner())
    }
}

/// A status with a source was made on this side, from a failure of the transport.
fn is_broken_connection(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled)
        || std::error::Error::source(status).is_some()
}

pub(super) fn describe(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().to_owned(), with_causes)
}

pub(super) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut texts: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    texts.dedup();
    texts.join(": ")
}
