# A signal to a command that waits for its job gives the job up.
for command in srun salloc; do
    $command -H true 2>$command.err &
    await -- grep -q waiting $command.err
    kill -TERM $!
    wait $!
    echo "$command exits with $?"
    grep -oE 'Job is in held state.*|Job allocation . has been revoked' $command.err
done
await empty
scontrol update partition=main state=down
timeout 20 srun true 2>down.err &
await -- grep -q waiting down.err
head -n 1 down.err
scancel 3
wait
