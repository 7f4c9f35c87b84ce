//! A TCP proxy on loopback, whose connections can be cut or silenced.

use std::io;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use super::background;
use crate::Result;

/// Dropping it closes its connections.
pub struct Link {
    port: u16,
    cuts: watch::Sender<()>,
    is_silent: watch::Sender<bool>,
    _runtime: Runtime,
}

impl Link {
    /// Leads from a port of its own to this one.
    pub fn to(port: u16) -> Result<Self> {
        let runtime = background()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let (own_port, cuts, is_silent) =
            (listener.local_addr()?.port(), watch::Sender::new(()), watch::Sender::new(false));
        let orders = (cuts.clone(), is_silent.clone());
        runtime.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let (mut cuts, is_silent) = (orders.0.subscribe(), orders.1.subscribe());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = cuts.changed() => {}
                        _ = carry(near, port, is_silent) => {}
                    }
                });
            }
        });
        Ok(Self { port: own_port, cuts, is_silent, _runtime: runtime })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes the connections that it has now.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }

    /// While it is silent nothing gets through, not even a close. What was held up comes afterwards.
    pub fn set_silent(&self, is_silent: bool) {
        self.is_silent.send_replace(is_silent);
    }
}

async fn carry(mut near: TcpStream, port: u16, mut is_silent: watch::Receiver<bool>) -> io::Result<()> {
    let mut copy = std::pin::pin!(async {
        let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
        near.set_nodelay(true).and_then(|()| far.set_nodelay(true))?;
        tokio::io::copy_bidirectional(&mut near, &mut far).await.map(drop)
    });
    loop {
        is_silent.wait_for(|&is_silent| !is_silent).await.map_err(io::Error::other)?;
        tokio::select! {
            ended = &mut copy => return ended,
            _ = is_silent.changed() => {}
        }
    }
}
