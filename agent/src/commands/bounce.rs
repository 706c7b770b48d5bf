//! `unwedge bounce`

use super::{
    Exit, Stop,
    close::{self, Patience},
    manual::{self, Writer},
    opener::{Opener, Wish},
};
use crate::{
    kube::{Client, kubeconfig::Source},
    report::output,
};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    wish: Wish,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    source: Source,
}

pub async fn run(options: Options) -> Exit {
    let client = Client::new(options.source);
    let opener = Opener::prepare(&client, &options.wish, Some(false)).await?;
    output::line(
        "They will then be scaled back, and the webhooks closed as soon as the backend is ready.",
    );
    manual::confirm(options.wish.yes)?;
    let mut writer = Writer::new(&client);
    let bounce = async {
        output::line("[1/2] opening the webhooks and stopping the backend");
        opener
            .open(&mut writer)
            .await
            .map_err(|stop| Stop::Failed(format!("{stop}. See what is open with unwedge check")))?;
        output::line("[2/2] starting the backend and closing the webhooks");
        let exit =
            close::close(&mut writer, opener.names(), Some(options.patience.timeout)).await?;
        output::line("bounced: the backend is ready and its webhooks are closed");
        Ok(exit)
    };
    let result = bounce.await;
    writer.send_events().await;
    result
}
