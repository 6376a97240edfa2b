# Qualifies one node. Set the image, the node and the GPU count, then:
#   kubectl apply -f kubernetes-job.yaml
#   kubectl logs -f job/gpuqual
# The Job completes only on a PASS.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpuqual
spec:
  backoffLimit: 0  # retrying until it passes would hide a fault
  activeDeadlineSeconds: 1800
  template:
    spec:
      restartPolicy: Never
      nodeSelector:
        kubernetes.io/hostname: gpu001
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists }
        - { key: node.kubernetes.io/unschedulable, operator: Exists }  # a cordoned node too
      containers:
        - name: gpuqual
          image: gpuqual:latest  # built from the Containerfile
          imagePullPolicy: IfNotPresent
          command: [gpuqual]
          args: [run, --level, quick, --expect, gpus=8, --output, /results/run]
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - { name: results, mountPath: /results }  # a persistent volume here keeps the evidence
            - { name: shm, mountPath: /dev/shm }  # NCCL needs more than a container's default
      volumes:
        - { name: results, emptyDir: {} }
        - { name: shm, emptyDir: { medium: Memory } }
