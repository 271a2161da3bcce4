//! Moves one buffer by RecvBuf, to or from another such program or a TensorFlow worker.
//!
//! ```text
//! recvbuf offer ADDRESS DEVICE STEP KEY < FILE      prints the address and the incarnation, and waits
//! recvbuf pull ADDRESS DEVICE STEP KEY INCARNATION BYTES > FILE
//! ```

use std::error::Error;
use std::io::{self, Read, Write};
use std::time::Duration;

use vulkhlo_comm::recvbuf::{Client, Options, RecvBufRequest, Server};

const PATIENCE: Duration = Duration::from_secs(300);

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["offer", address, device, step, key] => {
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes)?;
            let server = Server::bind(address.parse()?, device, &Options::default())?;
            let offer = server.offer(step.parse()?, key, bytes)?;
            println!("{} {}", server.address(), server.incarnation());
            Ok(offer.wait(PATIENCE)?)
        }
        ["pull", address, device, step, key, incarnation, bytes] => {
            let request = RecvBufRequest {
                step_id: step.parse()?,
                buf_rendezvous_key: key.into(),
                num_bytes: bytes.parse()?,
                src_device: device.into(),
                src_incarnation: incarnation.parse()?,
                request_id: fastrand::i64(1..),
                ..RecvBufRequest::default()
            };
            let client = Client::new(address.parse()?, &Options::default())?;
            Ok(io::stdout().write_all(&client.pull(request, PATIENCE)?)?)
        }
        _ => Err("usage: recvbuf offer|pull ADDRESS DEVICE STEP KEY [INCARNATION BYTES]".into()),
    }
}
