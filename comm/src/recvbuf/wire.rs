//! What client and server must agree on.

use prost::bytes::Bytes;

/// TensorFlow's `.proto` file puts the service in `tensorflow.grpc`, but its programs use these paths.
pub(super) const RECV_BUF: &str = "/tensorflow.WorkerService/RecvBuf";
pub(super) const MARK_RECV_FINISHED: &str = "/tensorflow.WorkerService/MarkRecvFinished";

pub(super) const PAYLOAD_TYPE: &str = "type.googleapis.com/tensorflow.RecvBufRespExtra";
pub(super) const TOKEN_HEADER: &str = "authorization";

pub(super) const MAX_REQUEST_BYTES: usize = 16 << 10;

/// With its framing, a buffer must fit protobuf's 2 GiB.
pub(super) const MAX_BUFFER_BYTES: usize = (2 << 30) - (16 << 20);

/// Large HTTP/2 frames and windows: the defaults would stall on every megabyte.
pub(super) const HTTP_FRAME_BYTES: u32 = 2 << 20;
pub(super) const HTTP_WINDOW_BYTES: u32 = 64 << 20;

/// The same bytes as a `RecvBufResponse` that holds a `RecvBufRespExtra`. Spelled as one nested message, the buffer is
/// copied once when it is encoded, and not at all when it is decoded.
#[derive(Clone, prost::Message)]
pub(super) struct Response {
    #[prost(bool, tag = "3")]
    pub is_dead: bool,
    #[prost(message, optional, tag = "4")]
    pub transport_options: Option<Payload>,
    #[prost(int64, tag = "5")]
    pub send_start_micros: i64,
    #[prost(bool, tag = "6")]
    pub require_ack: bool,
}

#[derive(Clone, prost::Message)]
pub(super) struct Payload {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(message, optional, tag = "2")]
    pub value: Option<Chunks>,
}

#[derive(Clone, prost::Message)]
pub(super) struct Chunks {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub tensor_content: Vec<Bytes>,
}

/// The header that shows a token. As a digest, it is valid in a header whatever the token's characters.
pub(super) fn credential(token: &str) -> String {
    let digest = hmac_sha256::HMAC::mac(RECV_BUF, token);
    digest.iter().fold("Bearer ".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}
