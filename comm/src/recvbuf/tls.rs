//! Turns TLS on, if it is asked for and built in.

use std::net::IpAddr;

use tonic::transport::{Endpoint, Server};

use crate::{Result, Tls};

#[cfg(feature = "tls")]
mod with_feature {
    use std::path::Path;

    use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

    use super::{Endpoint, IpAddr, Result, Server, Tls};
    use crate::Error;
    use crate::recvbuf::client::with_causes;

    fn read(path: &Path) -> Result<Vec<u8>> {
        let pem = std::fs::read(path).map_err(|error| Error::cannot(format!("read {}", path.display()), error))?;
        // Editors on Windows put a byte-order mark first.
        let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
        if !String::from_utf8_lossy(pem).contains("-----BEGIN ") {
            return Err(Error::invalid(format!("{} is not a PEM file", path.display())));
        }
        Ok(pem.to_vec())
    }

    fn unusable(path: &Path, error: &tonic::transport::Error) -> Error {
        Error::invalid(format!("cannot use {} for TLS: {}", path.display(), with_causes(error)))
    }

    pub fn secure_server(server: Server, tls: &Tls) -> Result<Server> {
        let identity = Identity::from_pem(read(&tls.certificate)?, read(&tls.key)?);
        server.tls_config(ServerTlsConfig::new().identity(identity)).map_err(|error| unusable(&tls.certificate, &error))
    }

    pub fn secure_client(endpoint: Endpoint, tls: &Tls, peer: IpAddr) -> Result<Endpoint> {
        let name = tls.name.clone().unwrap_or_else(|| peer.to_string());
        let config =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(&tls.authority)?)).domain_name(name);
        endpoint.tls_config(config).map_err(|error| unusable(&tls.authority, &error))
    }
}

#[cfg(feature = "tls")]
pub(super) use with_feature::{secure_client, secure_server};

#[cfg(not(feature = "tls"))]
pub(super) fn secure_server(_server: Server, _tls: &Tls) -> Result<Server> {
    Err(crate::config::without_tls())
}

#[cfg(not(feature = "tls"))]
pub(super) fn secure_client(_endpoint: Endpoint, _tls: &Tls, _peer: IpAddr) -> Result<Endpoint> {
    Err(crate::config::without_tls())
}
