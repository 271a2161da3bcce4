//! The RecvBuf server and client, on loopback.

use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use vulkhlo_comm::recvbuf::{Client, Options, RecvBufRequest, Server};
use vulkhlo_comm::{ErrorKind, Result};

use crate::harness::{self, LONG, assert_error, eventually};

pub fn serve(options: &Options) -> Server {
    Server::bind("127.0.0.1:0".parse().unwrap(), "/device:CPU:0", options).unwrap()
}

/// A request for the three bytes under step 1 and the key "key".
pub fn request(server: &Server) -> RecvBufRequest {
    RecvBufRequest {
        step_id: 1,
        buf_rendezvous_key: "key".into(),
        num_bytes: 3,
        src_device: server.device().into(),
        src_incarnation: server.incarnation(),
        request_id: fastrand::i64(1..),
        ..RecvBufRequest::default()
    }
}

pub fn pull(address: SocketAddr, options: &Options, request: RecvBufRequest) -> Result<Vec<u8>> {
    Client::new(address, options)?.pull(request, LONG)
}

fn with_token(token: &str) -> Options {
    let mut options = Options::default();
    options.token = Some(token.into());
    options
}

#[test]
fn buffers_are_found_by_step_and_key_whoever_comes_first() {
    let options = Options::default();
    let server = serve(&options);
    let places = [(1, "key"), (2, "key"), (1, "clé"), (i64::MIN, "")];
    thread::scope(|scope| {
        for (number, (step_id, key)) in places.into_iter().enumerate() {
            let num_bytes = number as i64 * 2_000_000;
            let request = RecvBufRequest { step_id, buf_rendezvous_key: key.into(), num_bytes, ..request(&server) };
            let (address, options) = (server.address(), &options);
            scope.spawn(move || {
                assert!(pull(address, options, request).unwrap() == vec![number as u8; num_bytes as usize])
            });
        }
        for (number, (step_id, key)) in places.into_iter().enumerate().rev() {
            server.offer(step_id, key, vec![number as u8; number * 2_000_000]).unwrap().wait(LONG).unwrap();
        }
    });
}

#[test]
fn a_refused_request_leaves_the_buffer_on_offer() {
    let options = with_token("a token, with any ✓ characters\n");
    let server = serve(&options);
    let offer = server.offer(1, "key", vec![1, 2, 3]).unwrap();
    assert_error(server.offer(1, "key", vec![4]), ErrorKind::Invalid, &["already on offer"]);
    for options in [with_token("guess"), Options::default()] {
        assert_error(pull(server.address(), &options, request(&server)), ErrorKind::Refused, &["Unauthenticated"]);
    }

    let client = Client::new(server.address(), &options).unwrap();
    let refused = |change: fn(&mut RecvBufRequest), text| {
        let mut request = request(&server);
        change(&mut request);
        assert_error(client.pull(request, LONG), ErrorKind::Refused, &[text]);
    };
    refused(|it| it.src_device.clear(), "only the device /device:CPU:0");
    refused(|it| it.src_incarnation ^= 1, "has been restarted (FailedPrecondition)");
    refused(|it| it.num_bytes = 2, "expects 2 bytes, but the producer offers 3");
    refused(|it| it.num_bytes = -1, "OutOfRange");
    refused(|it| it.num_bytes = i64::MAX, "OutOfRange");
    refused(|it| it.dst_device = "x".repeat(20_000), "too large");
    assert_error(offer.wait(Duration::ZERO), ErrorKind::Timeout, &["no consumer pulled"]);

    let request = RecvBufRequest { buf_ptr: 1, ..request(&server) };
    assert_eq!(client.pull(request.clone(), LONG).unwrap(), [1, 2, 3]);
    offer.wait(Duration::ZERO).unwrap();
    assert_error(client.pull(request, LONG), ErrorKind::Refused, &["request id has been used (Aborted)"]);
}

#[test]
fn a_consumer_that_gives_up_does_not_swallow_the_buffer() {
    let server = serve(&Options::default());
    let client = Client::new(server.address(), &Options::default()).unwrap();
    let times_out =
        || client.pull(request(&server), Duration::from_millis(300)).unwrap_err().kind() == ErrorKind::Timeout;
    assert!(times_out());
    // While the server has not noticed, it refuses a second consumer.
    eventually("the first request was withdrawn", times_out);
}

#[test]
fn a_restarted_server_is_noticed() {
    let (address, options) = (harness::free_address(), Options::default());
    let before = request(&Server::bind(address, "/device:CPU:0", &options).unwrap());
    assert_error(pull(address, &options, before.clone()), ErrorKind::System, &[&address.to_string()]);
    let _again = Server::bind(address, "/device:CPU:0", &options).unwrap();
    assert_error(pull(address, &options, before), ErrorKind::Refused, &["has been restarted"]);
}

/// The refusal comes before any socket is made.
#[test]
fn only_loopback_can_do_without_a_token() {
    let outcome = Server::bind("0.0.0.0:0".parse().unwrap(), "device", &with_token(""));
    assert_error(outcome, ErrorKind::Invalid, &["not a loopback address"]);
}

/// Relays two connections to `server`, and cuts the first in the middle of the response.
fn flaky_relay(server: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for (limit, near) in [50_000, u64::MAX].into_iter().zip(listener.incoming()) {
            let (near, far) = (near.unwrap(), TcpStream::connect(server).unwrap());
            thread::scope(|scope| {
                scope.spawn(|| (io::copy(&mut &near, &mut &far).ok(), far.shutdown(Shutdown::Both)));
                let _ = (io::copy(&mut (&far).take(limit), &mut &near), near.shutdown(Shutdown::Both));
            });
        }
    });
    address
}

#[test]
fn a_response_that_is_lost_is_sent_again() {
    let mut options = Options::default();
    let (server, bytes) = (serve(&options), (0..200_000).map(|index| index as u8).collect::<Vec<_>>());
    let offer = server.offer(1, "key", bytes.clone()).unwrap();
    let request = RecvBufRequest { num_bytes: 200_000, ..request(&server) };

    assert_error(pull(flaky_relay(server.address()), &options, request.clone()), ErrorKind::System, &["cannot pull"]);
    offer.wait(Duration::ZERO).unwrap_err();

    options.retry = true;
    assert!(pull(flaky_relay(server.address()), &options, request).unwrap() == bytes);
    offer.wait(Duration::ZERO).unwrap();
}
