//! The producer's side.

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, SystemTime};

use hmac_sha256::Hash;
use prost::bytes::Bytes;
use tokio::sync::oneshot;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;
use vulkhlo_proto::tensorflow::{MarkRecvFinishedRequest, MarkRecvFinishedResponse};

use super::runtime::Runtime;
use super::wire::{self, Chunks, Payload, Response};
use super::{Options, RecvBufRequest, tls};
use crate::config::require_token;
use crate::pull::table::{Answer, Key, Refusal, Request, Table};
use crate::signature::Signature;
use crate::system::{self, lock};
use crate::{Error, ErrorKind, Result};

/// How long responses that are on their way may take when the server is dropped.
const SHUTDOWN: Duration = Duration::from_secs(1);

type Caller = oneshot::Sender<Result<Bytes, Refusal<Bytes>>>;

/// Serves the buffers of one device, until it is dropped.
///
/// A request is checked for the token, `src_device`, `src_incarnation` and `num_bytes`, and one that fails leaves the
/// buffer on offer. A response is kept, within a bound, until it is acknowledged, and a repeated `request_id` gets it
/// again. `buf_ptr` is ignored.
pub struct Server {
    address: SocketAddr,
    service: Arc<Service>,
    stop: Option<oneshot::Sender<()>>,
    serving: tokio::task::JoinHandle<()>,
    pub(super) runtime: Runtime,
}

struct Service {
    device: String,
    incarnation: u64,
    /// The digest of the header that callers must send. Comparing digests tells a caller nothing by its timing.
    credential: Option<[u8; 32]>,
    table: Mutex<Table<Bytes, Caller>>,
}

/// A buffer on offer.
#[derive(Debug)]
pub struct Offer(mpsc::Receiver<Infallible>);

impl Offer {
    /// Waits until a consumer has the buffer, or the server is dropped.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        if self.0.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Timeout) {
            let message = format!("no consumer pulled the buffer within {} s", timeout.as_secs_f64());
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        Ok(())
    }
}

/// Hangs up on its `Offer` when the server lets go of it.
struct Watched {
    bytes: Vec<u8>,
    _offer: mpsc::Sender<Infallible>,
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Server {
    /// Listens as `device`, under a new random incarnation. Port 0 takes a free port.
    pub fn bind(address: SocketAddr, device: &str, options: &Options) -> Result<Self> {
        let token = options.token.as_deref().filter(|token| !token.is_empty());
        require_token(address.ip(), token)?;
        let service = Arc::new(Service {
            device: device.into(),
            incarnation: system::random()?.max(1),
            credential: token.map(|token| Hash::hash(wire::credential(token).as_bytes())),
            table: Mutex::new(Table::new()),
        });
        let mut builder = tonic::transport::Server::builder();
        if let Some(tls) = &options.tls {
            builder = tls::secure_server(builder, tls)?;
        }

        let runtime = Runtime::start()?;
        let cannot_listen = |error| Error::cannot(format!("listen on {address}"), error);
        let entered = runtime.handle.enter();
        let incoming = TcpIncoming::bind(address).map_err(cannot_listen)?.with_nodelay(Some(true));
        drop(entered);
        let address = incoming.local_addr().map_err(cannot_listen)?;
        let (shared, (stop, stopped)) = (service.clone(), oneshot::channel());
        let route = service_fn(move |request| shared.clone().route(request));
        let serving = runtime.handle.spawn(async move {
            // It fails only if a connection cannot be accepted, which the caller sees as well.
            let _ = builder.serve_with_incoming_shutdown(route, incoming, async { drop(stopped.await) }).await;
        });
        Ok(Self { address, service, stop: Some(stop), serving, runtime })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What requests must give as `src_device`.
    pub fn device(&self) -> &str {
        &self.service.device
    }

    /// What requests must give as `src_incarnation`. A server that is started again has another.
    pub fn incarnation(&self) -> u64 {
        self.service.incarnation
    }

    /// Offers a buffer to one consumer, which may already be waiting. It stays on offer if the result is dropped.
    pub fn offer(&self, step_id: i64, key: &str, bytes: Vec<u8>) -> Result<Offer> {
        let (sender, receiver) = mpsc::channel();
        self.offer_shared((step_id, key.into()), Bytes::from_owner(Watched { bytes, _offer: sender }))?;
        Ok(Offer(receiver))
    }

    pub(super) fn offer_shared(&self, key: Key, bytes: Bytes) -> Result<()> {
        if bytes.len() > wire::MAX_BUFFER_BYTES {
            return Err(Error::invalid(format!(
                "a buffer has at most {} bytes, not {}",
                wire::MAX_BUFFER_BYTES,
                bytes.len()
            )));
        }
        let mut table = lock(&self.service.table);
        if table.is_offered(&key) {
            return Err(Error::invalid(format!("{:?} is already on offer in step {}", key.1, key.0)));
        }
        let answer = table.offer(key, bytes);
        drop(table);
        deliver(answer);
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop = None;
        *lock(&self.service.table) = Table::new();
        system::wait_until(SHUTDOWN, || self.serving.is_finished());
    }
}

fn deliver(answer: Answer<Bytes, Caller>) {
    if let Some((caller, answer)) = answer {
        // A caller that has just gone finds the response in the cache if it calls again.
        let _ = caller.send(answer);
    }
}

impl Service {
    async fn route(self: Arc<Self>, request: http::Request<Body>) -> Result<http::Response<Body>, Infallible> {
        let shown = request.headers().get(wire::TOKEN_HEADER).map(|header| Hash::hash(header.as_bytes()));
        if self.credential.is_some() && shown != self.credential {
            return Ok(Status::unauthenticated("the token is missing or wrong").into_http());
        }
        Ok(match request.uri().path() {
            wire::RECV_BUF => {
                let method = service_fn(|call: tonic::Request<_>| self.clone().recv_buf(call.into_inner()));
                Grpc::new(ProstCodec::default())
                    .max_decoding_message_size(wire::MAX_REQUEST_BYTES)
                    .unary(method, request)
                    .await
            }
            wire::MARK_RECV_FINISHED => {
                let method = service_fn(|call: tonic::Request<MarkRecvFinishedRequest>| {
                    lock(&self.table).acknowledge(call.get_ref().request_id);
                    ready(Ok(tonic::Response::new(MarkRecvFinishedResponse {})))
                });
                Grpc::new(ProstCodec::default())
                    .max_decoding_message_size(wire::MAX_REQUEST_BYTES)
                    .unary(method, request)
                    .await
            }
            _ => Status::unimplemented("this server has only RecvBuf and MarkRecvFinished").into_http(),
        })
    }

    async fn recv_buf(self: Arc<Self>, request: RecvBufRequest) -> Result<tonic::Response<Response>, Status> {
        let bytes = self.check(&request)?;
        let (id, key) = (request.request_id, (request.step_id, request.buf_rendezvous_key));
        // Declared first, so that if the caller hangs up it is dropped after `answer`.
        let _withdrawal = Withdrawal { service: &self, key: &key };
        let (caller, answer) = oneshot::channel();
        deliver(lock(&self.table).request(key.clone(), Request { id, bytes, caller }));
        let answer = answer.await.map_err(|_| Status::unavailable("the producer has shut down"))?;
        let buffer = answer.map_err(|refusal| status_of(refusal, bytes))?;
        let chunks = Chunks { tensor_content: if buffer.is_empty() { Vec::new() } else { vec![buffer] } };
        Ok(tonic::Response::new(Response {
            is_dead: false,
            transport_options: Some(Payload { type_url: wire::PAYLOAD_TYPE.into(), value: Some(chunks) }),
            send_start_micros: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64),
            require_ack: id != 0,
        }))
    }

    /// Returns the size asked for.
    fn check(&self, request: &RecvBufRequest) -> Result<usize, Status> {
        if request.src_device != self.device {
            return Err(Status::invalid_argument(format!("this server has only the device {}", self.device)));
        }
        if request.src_incarnation != self.incarnation {
            return Err(Status::failed_precondition("the incarnation differs: the producer has been restarted"));
        }
        let (asked, most) = (request.num_bytes, wire::MAX_BUFFER_BYTES);
        let size = usize::try_from(asked).ok().filter(|&size| size <= most);
        size.ok_or_else(|| Status::out_of_range(format!("a buffer has 0 to {most} bytes, not {asked}")))
    }
}

struct Withdrawal<'a> {
    service: &'a Service,
    key: &'a Key,
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        lock(&self.service.table).withdraw(self.key, Caller::is_closed);
    }
}

fn status_of(refusal: Refusal<Bytes>, asked: usize) -> Status {
    match refusal {
        Refusal::Repeated => Status::aborted("this request id has been used"),
        Refusal::Taken => Status::internal("another consumer is waiting for this buffer"),
        Refusal::TooManyWaiting => Status::resource_exhausted("too many requests are waiting"),
        Refusal::WrongSize(buffer) => {
            // A rank's frame starts with its signature, from which the consumer can tell what the producer is doing.
            let start = Bytes::copy_from_slice(&buffer[..buffer.len().min(Signature::BYTES)]);
            let message = format!("the consumer expects {asked} bytes, but the producer offers {}", buffer.len());
            Status::with_details(Code::InvalidArgument, message, start)
        }
    }
}
