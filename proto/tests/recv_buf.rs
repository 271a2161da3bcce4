//! The RecvBuf messages on the wire.

use std::fmt::Debug;
use std::fs;
use std::path::Path;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use vulkhlo_proto::tensorflow::{DeviceLocality, RecvBufRequest, RecvBufRespExtra, RecvBufResponse};

#[test]
fn a_request_has_the_numbers_and_types_of_tensorflow() {
    let request = RecvBufRequest {
        step_id: 1,
        buf_rendezvous_key: "k".into(),
        num_bytes: 3,
        buf_ptr: 4,
        client_locality: Some(DeviceLocality { bus_id: 5, ..DeviceLocality::default() }),
        server_locality: Some(DeviceLocality { numa_node: 6, ..DeviceLocality::default() }),
        transport_options: Some(prost_types::Any { type_url: "t".into(), value: Vec::new() }),
        src_device: "s".into(),
        dst_device: "d".into(),
        request_id: 10,
        src_incarnation: 11,
    };
    let bytes = b"\x08\x01\x12\x01k\x18\x03\x21\x04\0\0\0\0\0\0\0\x2a\x02\x08\x05\x32\x02\x10\x06\x3a\x03\x0a\x01t\
                  \x42\x01s\x4a\x01d\x50\x0a\x58\x0b";
    assert_eq!(request.encode_to_vec(), bytes);
}

/// `NAME.bin` must hold what `NAME.txtpb` says, and encode to itself unless its name says that it has unknown fields.
fn check<M: Message + Default + PartialEq + Debug>(pool: &DescriptorPool, message: &str, binary: &Path) {
    let (bytes, text) = (fs::read(binary).unwrap(), fs::read_to_string(binary.with_extension("txtpb")).unwrap());
    let stated = DynamicMessage::parse_text_format(pool.get_message_by_name(message).unwrap(), &text);
    let decoded = M::decode(bytes.as_slice()).unwrap();
    assert_eq!(
        decoded,
        stated.unwrap_or_else(|error| panic!("{binary:?}: {error}")).transcode_to().unwrap(),
        "{binary:?}"
    );
    assert_eq!(
        decoded.encode_to_vec() == bytes,
        !binary.to_string_lossy().ends_with("unknown_fields.bin"),
        "{binary:?}"
    );
}

#[test]
#[ignore = "needs messages that TensorFlow wrote, in the folder VULKHLO_RECVBUF_SAMPLES"]
fn messages_that_tensorflow_wrote() {
    let descriptors = protox::compile(["protos/tensorflow/recv_buf.proto"], ["protos"]).unwrap();
    let pool = DescriptorPool::from_file_descriptor_set(descriptors).unwrap();
    let folder = fs::read_dir(std::env::var_os("VULKHLO_RECVBUF_SAMPLES").unwrap()).unwrap();
    let paths = folder.map(|entry| entry.unwrap().path());
    let binaries: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == "bin")).collect();
    assert!(!binaries.is_empty());
    for binary in binaries {
        match binary.file_name().unwrap().to_str().unwrap().split('_').next() {
            Some("request") => check::<RecvBufRequest>(&pool, "tensorflow.RecvBufRequest", &binary),
            Some("response") => check::<RecvBufResponse>(&pool, "tensorflow.RecvBufResponse", &binary),
            _ => check::<RecvBufRespExtra>(&pool, "tensorflow.RecvBufRespExtra", &binary),
        }
    }
}
