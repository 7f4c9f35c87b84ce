//! A connection between two processes, which one thread can read while another writes. Between machines it is
//! under TLS 1.3, with a key that every node derives from the cluster's secret, so there is no certificate to manage.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::{default_provider, sign::any_eddsa_type};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, ServerConfig, ServerConnection, SignatureScheme,
};

/// What comes before the 32 bytes of an Ed25519 key in PKCS #8 (RFC 8410).
const KEY_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
const BUFFER_BYTES: usize = 64 << 10;

/// Clones share it.
#[derive(Clone)]
pub struct Wire(Arc<Ends>);

struct Ends {
    socket: TcpStream,
    tls: Option<Tls>,
}

/// `session` is never held while the socket blocks, or a full pipe one way would stop the other way too.
struct Tls {
    session: Mutex<Connection>,
    incoming: Mutex<BufReader<TcpStream>>,
    outgoing: Mutex<Vec<u8>>,
}

/// Can cut a wire, and does not keep it open.
pub struct Cutter(Weak<Ends>);

#[derive(Clone, Copy)]
pub enum End {
    Caller,
    Called,
}

impl Wire {
    pub fn plain(socket: TcpStream) -> Self {
        Self(Arc::new(Ends { socket, tls: None }))
    }

    /// Shakes hands. The caller learns that the other end has `key`; the reverse is left to what they say next.
    pub fn encrypted(socket: TcpStream, key: &[u8; 32], end: End) -> io::Result<Self> {
        let mut session = session(key, end).map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(&mut &socket)?;
        }
        let incoming = BufReader::with_capacity(BUFFER_BYTES, socket.try_clone()?).into();
        let tls = Some(Tls { session: session.into(), incoming, outgoing: Mutex::default() });
        Ok(Self(Arc::new(Ends { socket, tls })))
    }

    pub fn socket(&self) -> &TcpStream {
        &self.0.socket
    }

    pub fn cutter(&self) -> Cutter {
        Cutter(Arc::downgrade(&self.0))
    }
}

impl Cutter {
    pub fn is_needed(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn cut(&self) {
        _ = self.0.upgrade().map(|ends| ends.socket.shutdown(Shutdown::Both));
    }
}

impl Read for &Wire {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &self.0.tls else { return self.socket().read(into) };
        let mut incoming = tls.incoming.lock();
        loop {
            match tls.session.lock().reader().read(into) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
            // Every message on a wire has a length, so its reader can tell an early end.
            let mut bytes @ [_, ..] = incoming.fill_buf()? else { return Ok(0) };
            let mut session = tls.session.lock();
            let taken = session.read_tls(&mut bytes)?;
            session.process_new_packets().map_err(io::Error::other)?;
            incoming.consume(taken);
        }
    }
}

impl Write for &Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &self.0.tls else { return self.socket().write(bytes) };
        let (mut outgoing, mut session) = (tls.outgoing.lock(), tls.session.lock());
        outgoing.clear();
        let taken = session.writer().write(bytes)?;
        while session.wants_write() {
            session.write_tls(&mut *outgoing)?;
        }
        drop(session);
        self.socket().write_all(&outgoing).map(|()| taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Wire {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self).read(into)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl timely::communication::allocator::zero_copy::stream::Stream for Wire {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket().set_nonblocking(nonblocking)
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.socket().shutdown(how)
    }
}

fn session(key: &[u8; 32], end: End) -> Result<Connection, rustls::Error> {
    let (key, provider) = (any_eddsa_type(&[&KEY_PREFIX[..], key].concat().into())?, Arc::new(default_provider()));
    let public = CertificateDer::from(key.public_key().ok_or(rustls::Error::NoCertificatesPresented)?.to_vec());
    Ok(match end {
        End::Caller => {
            let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
            let config = builder.dangerous().with_custom_certificate_verifier(Arc::new(OnlyKey(public)));
            let nameless = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
            ClientConnection::new(Arc::new(config.with_no_client_auth()), nameless)?.into()
        }
        End::Called => {
            let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
            let resolver = AlwaysResolvesServerRawPublicKeys::new(Arc::new(CertifiedKey::new(vec![public], key)));
            ServerConnection::new(Arc::new(builder.with_no_client_auth().with_cert_resolver(Arc::new(resolver))))?
                .into()
        }
    })
}

/// Trusts one raw public key (RFC 7250).
#[derive(Debug)]
struct OnlyKey(CertificateDer<'static>);

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for OnlyKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        (*key == self.0).then(ServerCertVerified::assertion).ok_or(rustls::CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        let algorithms = default_provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &self.0.as_ref().into(), signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn pair(keys: [u8; 2]) -> (io::Result<Wire>, io::Result<Wire>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let called = listener.accept().unwrap().0;
        crate::parallel::both(
            || Wire::encrypted(caller, &[keys[0]; 32], End::Caller),
            || Wire::encrypted(called, &[keys[1]; 32], End::Called),
        )
    }

    #[test]
    fn both_ends_can_send_more_than_the_socket_holds_at_once() {
        let ((one, other), sent) = (pair([1, 1]), Vec::from_iter((0..8_000_000_u32).map(|at| (at % 251) as u8)));
        std::thread::scope(|scope| {
            for mut wire in [one.as_ref().unwrap(), other.as_ref().unwrap()] {
                let sent = &sent;
                scope.spawn(move || wire.write_all(sent).unwrap());
                scope.spawn(move || {
                    let mut received = vec![0; sent.len()];
                    wire.read_exact(&mut received).unwrap();
                    assert!(received == *sent);
                });
            }
        });
    }

    #[test]
    fn what_is_sent_cannot_be_read_on_the_way() {
        let (caller, called) = pair([1, 1]);
        caller.unwrap().write_all(b"seller 42").unwrap();
        let mut seen = Vec::new();
        _ = called.unwrap().socket().read_to_end(&mut seen);
        assert!(seen.len() > 9 && !seen.windows(6).any(|bytes| bytes == b"seller"));
    }

    #[test]
    fn an_end_with_another_key_is_refused() {
        assert!(pair([1, 2]).0.is_err());
    }
}
