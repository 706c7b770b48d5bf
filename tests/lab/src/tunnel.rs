//! A proxy that speaks HTTP's CONNECT and SOCKS5, and leads to one server whatever it is asked for.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::http::{Listener, listen};

pub fn to(server: &str) -> Listener {
    let address = server.trim_start_matches("https://").to_owned();
    listen(([127, 0, 0, 1], 0).into(), move |client| {
        _ = serve(&client, &address)
    })
}

fn serve(mut client: &TcpStream, address: &str) -> io::Result<()> {
    const SOCKS: u8 = 5;
    let mut greeting = [0; 1024];
    let _ = client.read(&mut greeting)?;
    if greeting[0] == SOCKS {
        client.write_all(&[SOCKS, 0])?;
        let _ = client.read(&mut greeting)?;
        client.write_all(&[SOCKS, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    } else {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    }
    let server = TcpStream::connect(address)?;
    std::thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &server, &mut { client }));
        let _ = io::copy(&mut { client }, &mut &server);
        server.shutdown(Shutdown::Both)
    })
}
