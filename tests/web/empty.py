"""The page of a cluster on which nothing has run."""

from browser import viewers

for viewer in viewers("empty"):
    for path in "jobs", "nodes", "node/c1", "gpus", "plan", "shares", "history", "user/root", "account/root", "":
        viewer.open(path)
        viewer.look(path.split("/")[0] or "first")
    viewer.expect("the node is offered", viewer.rows("offers"), [["8 CPUs, 15.6 GiB", "any time", "main", "c1"]])
    viewer.expect("nothing waits", viewer.text("#waiting"), "Waiting None.")
    for path in "job/1", "job/x", "node/c2", "user/stranger", "account/none", "job/1/more":
        viewer.open(path, 404)
    viewer.follow("nav", "Nodes")
    viewer.expect("the menu leads on from a page that is not there", viewer.text("h1"), "Nodes")
