//! Decodes the tensors of a GGUF file on a device, and saves them as `f32`.
//!
//! `cargo run --example dequantize -- model.gguf model.safetensors [interpreter]`

use vulkhlo::gguf::GgufFile;
use vulkhlo::{Error, Literal, PjRtBuffer, PjRtClient, PrimitiveType, Result, XlaBuilder};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (client, input, output) = match &arguments[..] {
        [input, output] => (PjRtClient::gpu(1.0, false)?, input, output),
        [input, output, device] if device == "interpreter" => (PjRtClient::cpu()?, input, output),
        _ => return Err(Error::invalid("usage: dequantize INPUT.gguf OUTPUT.safetensors [interpreter]")),
    };
    let file = GgufFile::open(input)?;
    let mut decoded = Vec::new();
    for tensor in file.tensors() {
        let buffer: PjRtBuffer = tensor.read(&client)?;
        let stored = XlaBuilder::new("dequantize").parameter_s(0, &buffer.on_device_shape()?, "stored")?;
        let values = match tensor.block_type() {
            Some(ty) => ty.decode(&stored)?,
            None => stored.convert(PrimitiveType::F32)?,
        };
        let outputs = values.build()?.compile(&client)?.execute_b(&[buffer])?;
        decoded.push((tensor.name(), outputs[0][0].to_literal_sync()?));
    }
    Literal::write_safetensors(&decoded, output)
}
